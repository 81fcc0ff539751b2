"""The check that a model's weights are numbers. With one NaN, it runs without an error and its output is empty."""

from torch import nn

from headwise.errors import HeadwiseError


def check_finite(model: nn.Module, name: object) -> None:
    for key, tensor in model.state_dict().items():
        # NaN spreads to both extremes, and finding them makes no copy of the tensor.
        has_values = tensor.is_floating_point() and tensor.numel() and not tensor.is_meta  # meta: offloaded
        if has_values and not all(end.isfinite() for end in tensor.aminmax()):
            raise HeadwiseError(
                f"{name} has NaN or infinity in the tensor {key}. Its training diverged or its file is damaged: "
                "use an earlier checkpoint, or copy or download it again."
            )
