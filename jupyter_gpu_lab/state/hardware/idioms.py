"""How code asks about the hardware, in the ways that libraries have in common. Names only."""

import re

from ...patterns import lazy_pattern
from .. import libraries
from ..libraries.devices import idioms as tensor_idioms

# Calls whose answer depends on the machine, by their whole dotted name.
PROBE = lazy_pattern(
    r"""
    .*\.(is_available | (local_)?device_count | current_(device\w*|accelerator)
        | is_(bf16|tf32)_supported | get_device_(name|capability|properties)
        | is_\w*(cuda|gpu|bf16|mps)\w*_available | try_gpu | try_all_gpus | num_gpus
        | list_(physical|logical)_devices | gpu_device_name | getDeviceCount)
    """
    + "".join(f"| {each.probes}" for each in libraries.ALL if each.probes),
    re.VERBOSE,
)
GIVES_A_DEVICE = lazy_pattern(
    rf"{re.escape(tensor_idioms.DEVICE)}|.*\.(current_accelerator|try_gpu)"
)
VARIABLE = lazy_pattern(
    r"\w+_VISIBLE_DEVICES|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|SLURM_(\w*GPUS\w*|PROCID|LOCALID|NTASKS)"
)
# Text without any of these has nothing to do with the hardware. Our own name does not count.
HINT = lazy_pattern(
    r"available|device|cuda|gpu(?!_?lab)|autocast|GradScaler|backend|RANK|WORLD_SIZE|SLURM_",
    re.IGNORECASE,
)
DEVICE_TEXT = lazy_pattern(r"(cpu|cuda|mps|xpu|hpu|npu|xla|lazy|meta|privateuseone)(:.*)?")

# Calls with no effect, which a formula may hold.
PURE = lazy_pattern(
    r"""
    abs|all|any|bool|float|format|getattr|hasattr|int|isinstance|len|list|max|min|range|round|sorted
    | str|sum|tuple | math\.\w+ | os\.(getenv|environ\.get) | contextlib\.nullcontext
    """
    + f"| {tensor_idioms.PURE}",
    re.VERBOSE,
)
PURE_METHOD = lazy_pattern(
    "count|device_count|endswith|format|get|is_available|join|lower|manual_seed|replace|split"
    "|startswith|strip|upper"
)

DEVICE_ARGUMENTS = ("device", "map_location", "device_map")
# What these give is on no device, wherever their operand is.
OFF_DEVICE = lazy_pattern(
    "shape|size|ndim|dim|dtype|numel|item|tolist|numpy|len|range|int|float|bool|str"
    "|(in|out)_features|config"
)
# Set-up that a job cannot repeat, and that matters if it came from the hardware.
SEEDERS = (tensor_idioms.SEEDER, "numpy.random.seed", "random.seed")
# Names in code that uses a GPU without naming one.
_FINDERS = ["[aA]ccelerator", "cupy", "cudf", "tensorflow", "keras"]
_FINDERS += [each.name for each in libraries.ALL if each.finds_a_gpu]
FINDS_A_GPU = lazy_pattern(f"Trainer|Fabric|^({'|'.join(_FINDERS)})$")
