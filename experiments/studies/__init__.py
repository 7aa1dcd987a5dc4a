"""One file for each study, with its `STUDY`. The file's name is the study's."""
