//! ONNX models as `.tg` text and safetensors.

#![forbid(unsafe_code)]
