"""Where the authors' code, at 4b337f5, does each thing. The axes have the places of switches."""

_SHARED = {
    "primary": "utils/layers.py:123-124",
    "grouping": "utils/layers.py:130",
    "squash": "utils/layers.py:78",
    "routing.weights": "utils/layers.py:158,168",
    "routing.log_priors": "utils/layers.py:169",
    "predictions": "utils/layers.py:174",
    "agreement": "utils/layers.py:176",
    "scale": "utils/layers.py:177",
    "coupling": "utils/layers.py:178",
    "priors": "utils/layers.py:179",
    "sum": "utils/layers.py:180",
    "routing": "utils/layers.py:174-181",
    "lengths": "utils/layers.py:218",
    "mask": "utils/layers.py:241-261",
    "margin": "utils/tools.py:41-48",
    "reconstruction": "config.json:7",
    "compile": "models/model.py:165-175",
    "rate": "config.json:6",
    "schedule": "utils/tools.py:19-23",
}
_GRAPHS = {
    "mnist": {"stem": "32-39", "capsules": "40-42", "decoder": "60-63"},
    "multimnist": {"stem": "32-39", "capsules": "40-42", "decoder": "60-63"},
    "smallnorb": {"stem": "33-60", "capsules": "62-64", "decoder": "83-91"},
}
_FIRST_LINES = {
    "mnist": (32, 34, 36, 38),
    "multimnist": (32, 34, 36, 38),
    "smallnorb": (33, 40, 47, 54),
}


def places(network: str) -> dict[str, str]:
    file = f"models/efficient_capsnet_graph_{network}.py"
    convolutions = {f"conv{n}": str(line) for n, line in enumerate(_FIRST_LINES[network], start=1)}
    return _SHARED | {
        topic: f"{file}:{lines}" for topic, lines in (_GRAPHS[network] | convolutions).items()
    }
