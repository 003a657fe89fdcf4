import onnx
import pytest
from command import saved


@pytest.fixture
def rewrite(tmp_path):
    """rewrite(tool, model, **options) gives the tool's model, which must be valid, and its report."""

    def apply(tool, model, **options):
        report = tool(saved(model, tmp_path / "in.onnx"), tmp_path / "out.onnx", **options)
        result = onnx.load(tmp_path / "out.onnx")
        onnx.checker.check_model(result, full_check=True)
        return result, report

    return apply
