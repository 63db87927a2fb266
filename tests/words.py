import re


def says(text, words):
    """Whether a line has these key words, in which " … " stands for any wording between them."""
    return bool(re.search(".*".join(map(re.escape, words.split(" … "))), text))
