"""Other runtimes, each as a function that runs one model on fixed inputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Array = Any  # importing autotune would count against a peer's time to start


def litert(path: Path, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    given = [(p["index"], x) for p, x in zip(interpreter.get_input_details(), inputs, strict=True)]
    results = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[Array]:
        for place, array in given:
            interpreter.set_tensor(place, array)
        interpreter.invoke()
        return [interpreter.get_tensor(place) for place in results]

    return run


def onnx_runtime(path: Path, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
    import onnxruntime

    (settings := onnxruntime.SessionOptions()).intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    given = {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, given)


def openvino(path: Path, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
    """In f32, as it would choose bf16 on a processor that has that."""
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(list(inputs), share_inputs=True).to_tuple())


PEERS = {".tflite": litert, ".onnx": onnx_runtime}
