"""An agent as one ONNX graph, or a tree as Python, from the task's observations to its actions."""
