from onnx_plaidml.cli import main

main(prog_name="onnx-plaidml")
