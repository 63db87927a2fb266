"""Questions put to one weights file: its score, its equivariance, and what its capsules hold."""
