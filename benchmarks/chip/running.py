"""Building an exported C file and running it: on an emulated Cortex-M, or on this computer."""

import ast
import ctypes
import dataclasses
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.exporting.c.text import identifier

HERE = Path(__file__).parent
TOOLS = ("arm-none-eabi-gcc", "arm-none-eabi-size", "qemu-system-arm")
# The formats of a frame, as the header numbers them, and that of one which needs no fitting.
GREY, RGB888, FITTED = 0, 1, -1


@dataclasses.dataclass(frozen=True)
class Board:
    """One of QEMU's machines, with the bytes of its memories and GCC's flags for its processor."""

    machine: str
    flash: int
    ram: int
    flags: str


BOARDS = {
    "cortex-m4": Board("mps2-an386", 2**22, 2**22, "-mfpu=fpv4-sp-d16 -mfloat-abi=hard"),
    "cortex-m0": Board("microbit", 2**18, 2**14, "-mfloat-abi=soft"),
}


@dataclasses.dataclass(frozen=True)
class Emulation:
    """Attributes:
    flash, ram: Bytes, less those of an empty program. `ram` has the stack, and no image.
    instructions, fit_instructions: For each frame, those of `NAME_classify` and of `NAME_fit`.
    results: For each frame, its `label`, `is_known`, `probabilities` and `embedding`.
    """

    flash: int
    ram: int
    instructions: np.ndarray
    fit_instructions: np.ndarray
    results: np.ndarray


class Source:
    """An exported .c file, and what its header says."""

    def __init__(self, file: Path) -> None:
        self.file, self.name = file.resolve(), identifier(file.stem)
        header = file.with_suffix(".h").read_text("utf-8")
        numbers = re.findall(rf"#define {self.name.upper()}_(\w+) (\d+)", header)
        self.sizes = {name: int(number) for name, number in numbers}
        self.has_rule = f"{self.name}_is_known(" in header
        self.image_shape = tuple(self.sizes[side] for side in ("HEIGHT", "WIDTH", "CHANNELS"))

    @property
    def class_names(self) -> list[str]:
        """The escapes in their literals are also Python's."""
        lines = (
            self.file.read_text("utf-8").partition("_CLASS_COUNT] = {\n")[2].partition("\n};")[0]
        )
        return [ast.literal_eval(f"b{line.strip(' ,')}").decode() for line in lines.splitlines()]


def missing_tools() -> list[str]:
    return [tool for tool in TOOLS if not shutil.which(tool)]


def emulate(
    source: Source,
    frames: np.ndarray,
    cpu: str,
    frame_format: int = FITTED,
    flash: int | None = None,
    ram: int | None = None,
    flags: Sequence[str] = ("-O2",),
) -> Emulation:
    """`flash` and `ram` are the bytes that the whole program must link and run in."""
    board = BOARDS[cpu]
    flash, ram = flash or board.flash, ram or board.ram
    macros: dict[str, Any] = {x: source.sizes[x] for x in ("IMAGE_BYTES", "CLASS_COUNT")}
    macros |= {"EMBEDDING_SIZE": source.sizes["EMBEDDING_SIZE"], "HAS_RULE": int(source.has_rule)}
    macros |= {"FRAME_HEIGHT": frames.shape[1], "FRAME_WIDTH": frames.shape[2]}
    macros |= {"FRAME_BYTES": frames[0].nbytes, "FRAME_FORMAT": frame_format}
    build: list[Any] = [
        *(f"arm-none-eabi-gcc -mcpu={cpu} -mthumb {board.flags}".split()),
        *("-ffunction-sections", "-fdata-sections", "-nostartfiles", "--specs=nano.specs", *flags),
        f"-Wl,--gc-sections,--defsym=FLASH_BYTES={flash},--defsym=RAM_BYTES={ram}",
        *(f"-D{name}={value}" for name, value in macros.items()),
        *("-T", HERE / "board.ld", HERE / "board.c"),
    ]
    model: list[Any] = [
        f"-DMODEL={source.name}",
        f'-DHEADER="{source.file.with_suffix(".h")}"',
        source.file,
    ]
    qemu = f"qemu-system-arm -M {board.machine} -nic none -display none -monitor none -serial none"
    qemu += " -icount shift=0 -semihosting-config enable=on,target=native -kernel model.elf"
    with tempfile.TemporaryDirectory() as folder:
        _run([*build, "-o", "empty.elf"], folder)
        _run([*build, *model, "-o", "model.elf"], folder)
        table = _run(["arm-none-eabi-size", "empty.elf", "model.elf"], folder)
        Path(folder, "frames.bin").write_bytes(frames.tobytes())
        _run(qemu.split(), folder)
        results = np.fromfile(Path(folder, "results.bin"), _record(source))
    empty, whole = (np.array(line.split()[:3], int) for line in table.splitlines()[1:])
    code, data, zeroed = (whole - empty).tolist()
    per_tick = 1e6 / results["ticks_of_a_million"]
    classifying, fitting = (
        np.rint(results[x] * per_tick).astype(int) for x in ("ticks", "fit_ticks")
    )
    return Emulation(
        code + data, data + zeroed + int(results["stack"].max()), classifying, fitting, results
    )


def classify_here(source: Source, images: np.ndarray) -> np.ndarray:
    """The class of each image, by this computer's C compiler. It is much faster than emulating."""
    with tempfile.TemporaryDirectory() as folder:
        _run(["cc", "-O3", "-shared", "-fPIC", source.file, "-o", "model.so"], folder)
        classify = ctypes.CDLL(str(Path(folder, "model.so")))[f"{source.name}_classify"]
        return np.array([classify(image.tobytes(), None) for image in images])


def _record(source: Source) -> np.dtype:
    """`result` in board.c."""
    counts = "ticks_of_a_million", "fit_ticks", "ticks", "stack", "label", "is_known"
    floats = {"probabilities": "CLASS_COUNT", "embedding": "EMBEDDING_SIZE"}
    arrays = [(name, "<f4", (source.sizes[size],)) for name, size in floats.items()]
    return np.dtype([*((name, "<u4") for name in counts), *arrays])


def _run(command: Sequence[str | Path], folder: str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{command[0]} failed, perhaps for lack of flash or RAM.\n{done.stderr}")
    return done.stdout
