from sojourn.experiments import Findings, Setting, Study


def each_seed(setting, seed):
    return [{"value": seed + len(setting.env_args["layout"])}]


STUDY = Study("saved", Setting, lambda *_: Findings("done"), each_seed=each_seed)
