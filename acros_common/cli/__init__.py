"""What both programs share: the tables of commands, the flags, and the handling of the files that flags name."""
