"""Which input features an ONNX quality model uses, as plain functions."""
