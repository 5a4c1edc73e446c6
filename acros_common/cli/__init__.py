"""What both commands share: the dispatcher, the parser and common flags."""
