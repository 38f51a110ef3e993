"""How code that uses PyTorch names devices and places tensors. Names only."""

from typing import Any

from ....patterns import lazy_pattern

MODULE = "torch"
USUAL_CHOICE = 'import torch; device = "cuda" if torch.cuda.is_available() else "cpu"'

PROBES = r"torch\.(cuda\.amp\.(autocast|GradScaler)|(amp\.)?(autocast|GradScaler))"
PURE = r"torch\.(device|get_device_module|Generator)"  # calls with no effect
DEVICE = "torch.device"
RANDOM_SPLIT = "torch.utils.data.random_split"

MOVING_METHODS = {"cuda": "cuda", "cpu": "cpu", "xpu": "xpu"}
CASTING_METHODS = {"half": "torch.float16", "bfloat16": "torch.bfloat16", "float": "torch.float32"}
DTYPE_ARGUMENTS = ("dtype", "torch_dtype")
DTYPE = lazy_pattern(r"torch\.(float|bfloat|half|double|long|int|bool)")

# These make a tensor or a layer on the default device, wherever their operands are.
FACTORY = lazy_pattern(
    r"torch\.(tensor|(Float|Long|Int|Double|Bool)?Tensor|zeros|ones|empty|full|eye|arange|linspace"
    r"|rand|randn|randint|randperm|nn\.(?!Parameter|Sequential|Module|DataParallel|utils)[A-Z]\w*)"
)
ALWAYS_ON_THE_HOST = ("torch.from_numpy", "torch.load")
LAYER = lazy_pattern(r"torch\.nn\.(?!Parameter$)[A-Z]\w*")
TENSOR = lazy_pattern(r"torch\.(?!load|compile)([a-z]\w*|\w*Tensor)")

# Settings that a job takes over, by the call that sets them.
SET_DEFAULT_DEVICE = "torch.set_default_device"
SETTERS = (SET_DEFAULT_DEVICE, "torch.set_default_dtype", "torch.set_float32_matmul_precision")
SEEDER = "torch.manual_seed"
FLAG_HOLDERS = "torch.backends"  # the attributes of its classes are properties, safe to read


def is_device(value: Any) -> bool:
    return (type(value).__module__, type(value).__name__) == (MODULE, "device")


def source_of(value: Any) -> str | None:
    """An expression that gives a device or a dtype. None for any other value."""
    if is_device(value):
        return f"{DEVICE}({str(value)!r})"
    return (
        str(value) if (type(value).__module__, type(value).__name__) == (MODULE, "dtype") else None
    )
