"""Taking a trained network elsewhere: safetensors and ONNX."""
