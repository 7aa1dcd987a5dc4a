"""What other tools call endings, cuts, late entry and case weights.

A name only makes a column worth a look. Its content decides, in `unread`.
"""

import difflib
import re
from enum import Enum, auto

from ...core.trajectories import REWARD_COLUMNS


class Role(Enum):
    """What a column of some name usually holds."""

    ENDING = auto()  # true where the episode ended
    DONE = auto()  # true where the episode ended or was cut
    DEATH = auto()  # an ending, an event, or what became of the patient later
    TRUNCATION = auto()  # true where a time limit struck, even on an ending, as in Gymnasium
    CUT = auto()  # true where the run was cut
    LOSS = auto()  # a cut, unless the log has made an outcome of it
    CENSOR = auto()  # marks cuts in either sense: `cens` is 0 at a cut in MASS::gehan
    EVENT = auto()  # false where the run was cut
    REASON = auto()  # says in words how the run stopped
    ENTRY = auto()  # when observation began
    ENTRY_AGE = auto()
    START = auto()  # when the row began, on some clock
    STOP = auto()
    WEIGHT = auto()  # a case weight
    COUNT = auto()  # may be a number of identical runs
    MASS = auto()  # may be a case weight, but is more often a body's
    REWARD = auto()
    EPISODE = auto()
    SUBJECT = auto()
    TRANSITION = auto()  # mstate's long format has a row for each one that could happen
    ENDPOINT = auto()  # CDISC stacks several in one table


CUT_ROLES = (Role.TRUNCATION, Role.CUT, Role.LOSS, Role.CENSOR)

_NAMES = {
    Role.ENDING: "terminated terminal terminals termination terminations terminate terminates "
    "term absorbing absorbed",
    Role.DONE: "done dones last end ended ends over gameover finished episodeterminals",
    Role.DEATH: "death dead died deceased dth dthfl mortality expired",
    Role.TRUNCATION: "truncated truncation truncations truncate truncateds trunc timeout timeouts "
    "timedout timelimit timelimittruncated",
    Role.CUT: "censored cnsr",
    Role.LOSS: "cut lost ltfu lostfollowup lossfollowup dropout droppedout withdrawn withdrew",
    Role.CENSOR: "cens censor censors censoring cen",
    Role.EVENT: "event events e evt status stat observed eventobserved observedevent "
    "eventoccurred eventstatus delta fustat fstat failure failed fail uncensored pstat prstat "
    "osstat pfsstat dfsstat rfsstat relstat srvstat",
    Role.REASON: "outcome reason cause endreason stopreason exitreason terminationreason "
    "eventtype evntdesc disposition dcsreas eosstt",
    Role.ENTRY: "entry entrytime timeentry entryday entrydays tentry enter entered entertime "
    "timeenter lateentry delayedentry lefttruncation lefttruncated lefttrunc ltrunc "
    "lefttruncationtime truncationtime trunctime firstobserved firstseen observedfrom "
    "observationstart",
    Role.ENTRY_AGE: "ageentry entryage",
    Role.START: "start tstart starttime timestart startday begin t0 time0 time1",
    Role.STOP: "stop tstop stoptime timestop stopday exit exittime timeexit texit endtime tend "
    "endday time2 age ageexit exitage",
    Role.WEIGHT: "weights caseweight caseweights casewt fweight freqweight frequencyweight "
    "sampleweight sampleweights",
    Role.COUNT: "count counts n freq frequency nruns npatients nsubjects ncases multiplicity",
    Role.MASS: "weight wt w",
    Role.REWARD: "rew rews rwd",
    Role.EPISODE: "episodeid episodeindex episodeidx episodeno episodenum episodenumber",
    Role.SUBJECT: "id patient patientid subject subjectid usubjid",
    Role.TRANSITION: "trans",
    Role.ENDPOINT: "paramcd",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}

# Words that leave a name's sense as it is: `is_terminal`, `episode_done`, `os_event`.
_FILLERS = re.compile(
    r"\b(is|was|has|at|to|of|flag|ind|indicator|episode|ep|run|next|infos?|right|admin|"
    r"administrative|os|pfs|dfs|rfs|efs|fu|surv|survival|vital)\b"
)
_SPELLINGS = {
    "terminated": Role.ENDING,
    "truncated": Role.TRUNCATION,
    "censored": Role.CUT,
    "episode": Role.EPISODE,
    **{name.replace("_", ""): Role.REWARD for name in REWARD_COLUMNS},
}
_ONE_SLIP = 0.83  # two letters of "reward" swapped

# What cells say, in the form that `squeezed` gives.
SURE_CUTS = re.compile(
    r"(right|admin|administrative|administratively)?(cens|censor|censored|censoring)|cnsr|"
    r"truncated|ltfu|los[st](to)?(followup|fu)|endof(study|followup)|studyend"
)
LIKELY_CUTS = re.compile(r"lost|cut|withdrawn|withdrew|dropout|droppedout|timeout|eventfree")
DEATHS = re.compile(r"dead|death|died|deceased")
TRUE_WORDS = re.compile(r"true|t|yes|y|x|✓|✔|wahr|vrai|verdadero|ja|oui|si|sí|event")
FALSE_WORDS = re.compile(r"false|f|no|n|falsch|faux|falso|nein|non|alive|living|noevent")
MISSING_WORDS = re.compile(r"|na|nan|null|none|unknown")


def squeezed(text: object) -> str:
    """In lower case, with no spaces or punctuation."""
    return re.sub(r"[\s_.,:;/()?#!-]+", "", str(text).casefold())


def role_of(name: str) -> Role | None:
    """What a column of this name usually holds, if it bears on the answer."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold()
    core = squeezed(_FILLERS.sub("", words))
    for spelling in (squeezed(words), core, core.rstrip("0123456789")):
        if spelling in _ROLES and (len(spelling) > 1 or spelling == squeezed(words)):
            return _ROLES[spelling]
    # A slip of the keys seldom hits the first letter, and `germinated` is not one.
    candidates = [spelling for spelling in _SPELLINGS if spelling[0] == core[:1]]
    close = difflib.get_close_matches(core, candidates, n=1, cutoff=_ONE_SLIP)
    return _SPELLINGS[close[0]] if close else None
