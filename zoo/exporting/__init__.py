"""An agent as one ONNX graph, from the task's observations to its actions."""
