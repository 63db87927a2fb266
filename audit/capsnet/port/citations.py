"""Where the authors' code, at 4b337f5, does each thing. An axis cites its own lines."""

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
_DIGIT_GRAPH = {"stem": "32-39", "capsules": "40-42", "decoder": "60-63"}
_DIGIT_GRAPH |= {"conv1": "32", "conv2": "34", "conv3": "36", "conv4": "38"}
_SMALLNORB_GRAPH = {"stem": "33-60", "capsules": "62-64", "decoder": "83-91"}
_SMALLNORB_GRAPH |= {"conv1": "33", "conv2": "40", "conv3": "47", "conv4": "54"}


def citations(network: str) -> dict[str, str]:
    """By topic."""
    file = f"models/efficient_capsnet_graph_{network}.py"
    graph = _SMALLNORB_GRAPH if network == "smallnorb" else _DIGIT_GRAPH
    return _SHARED | {topic: f"{file}:{lines}" for topic, lines in graph.items()}


def topic_of(role: str) -> str:
    return role if role.startswith("routing") else role.partition(".")[0]
