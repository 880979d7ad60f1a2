"""Checks compiled GPU code for matrix instructions, 16-byte stores of the state, and spills."""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MATRIX_KERNELS = ("ScanKernel", "PrepareScalarKernel")
STATE_KERNELS = ("RecurrentKernel", "CommitKernel")
STATE_STORES = 16  # of 16 bytes, for a thread's part of a state


@dataclass
class Kernel:
    symbol: str
    registers: int
    stack_bytes: int
    code: str

    @property
    def matrix_instructions(self) -> int:
        return len(re.findall("HMMA|v_mfma|v_wmma", self.code))

    @property
    def wide_stores(self) -> int:
        return len(re.findall(r"STG\.E\.128|global_store_(?:dwordx4|b128)", self.code))

    @property
    def name(self) -> str:
        """Such as ScanKernel<8,1,2>."""
        match = re.search(r"\d([A-Za-z]+Kernel)(?:I((?:L[ib]\d+E)+))?", self.symbol)
        assert match, self.symbol
        arguments = ",".join(re.findall(r"\d+", match[2] or ""))
        return f"{match[1]}<{arguments}>" if arguments else match[1]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def sections(text: str, heading: str) -> dict[str, str]:
    """The text after each match of `heading`, by the symbol that it captures."""
    parts = re.split(heading, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def cuda_kernels(binary: Path, target: str) -> list[Kernel]:
    usage = output_of("cuobjdump", "-arch", target, "-res-usage", binary)
    code = sections(output_of("cuobjdump", "-arch", target, "-sass", binary), r"Function : (\S+)")
    return [
        Kernel(symbol, int(registers), int(stack), code[symbol])
        for symbol, registers, stack in re.findall(
            r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", usage
        )
    ]


def hip_kernels(binary: Path, target: str) -> list[Kernel]:
    with tempfile.TemporaryDirectory() as directory:
        bundle, elf, copy = (Path(directory, name) for name in ("bundle", "elf", "copy"))
        output_of("llvm-objcopy", f"--dump-section=.hip_fatbin={bundle}", binary, copy)
        output_of(
            "clang-offload-bundler",
            "--unbundle",
            "--type=o",
            f"--targets=hipv4-amdgcn-amd-amdhsa--{target}",
            f"--input={bundle}",
            f"--output={elf}",
        )
        notes = output_of("llvm-readelf", "--notes", elf)
        code = sections(output_of("llvm-objdump", "-d", elf), r"<(_Z\w+)>:")
    fields = r"\.name: +(_Z\S+)\s+\.private_segment_fixed_size: +(\d+).*?\.vgpr_count: +(\d+)"
    return [
        Kernel(symbol, int(registers), int(stack), code[symbol])
        for symbol, stack, registers in re.findall(fields, notes, re.DOTALL)
    ]


def complaints(kernels: list[Kernel]) -> list[str]:
    found = [
        f"{name} is missing"
        for name in (*MATRIX_KERNELS, *STATE_KERNELS, "PrepareChannelsKernel")
        if not any(kernel.name.startswith(name) for kernel in kernels)
    ]
    for kernel in kernels:
        if kernel.stack_bytes > 0:
            found.append(f"{kernel.name} keeps {kernel.stack_bytes} bytes on the stack")
        if kernel.name.startswith(MATRIX_KERNELS) and kernel.matrix_instructions == 0:
            found.append(f"{kernel.name} has no matrix instruction")
        if kernel.name.startswith(STATE_KERNELS) and kernel.wide_stores < STATE_STORES:
            found.append(f"{kernel.name} has only {kernel.wide_stores} stores of 16 bytes")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", choices=["cuda", "hip"])
    parser.add_argument("binary", type=Path, help="the object file of the kernels")
    parser.add_argument("targets", nargs="+", help="such as sm_90 or gfx942")
    arguments = parser.parse_args()
    read = cuda_kernels if arguments.platform == "cuda" else hip_kernels
    status = 0
    for target in arguments.targets:
        kernels = read(arguments.binary, target)
        print(f"{target}: {'registers':>25} {'matrix instructions':>20}")
        for kernel in sorted(kernels, key=lambda kernel: kernel.name):
            print(f"  {kernel.name:24} {kernel.registers:6} {kernel.matrix_instructions:20}")
        for complaint in complaints(kernels):
            print(f"{target}: {complaint}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
