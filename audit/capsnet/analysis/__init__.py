"""The paper's own kinds of claim, and the figures that stand beside them."""
