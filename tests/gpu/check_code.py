"""Checks compiled GPU code: matrix instructions, 16-byte stores of the state, no spills, and on AMD
neither calls nor flat accesses, which wait for shared and global memory alike."""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MATRIX_KERNELS = ("ScanKernel", "PrepareScalarKernel")
STATE_KERNELS = ("DecodeKernel", "RecurrentKernel", "CommitKernel")
STATE_STORES = 16  # of 16 bytes, for a thread's part of a state
WITHOUT_MATRIX_UNITS = ("sm_75", "gfx10")


@dataclass
class Kernel:
    symbol: str
    registers: int
    stack_bytes: int
    code: str

    def count(self, pattern: str) -> int:
        return len(re.findall(pattern, self.code))

    @property
    def instructions(self) -> int:
        return self.count(r"(?m)^\s+/\*[0-9a-f]{4,5}\*/|// [0-9A-F]{12}:")

    @property
    def matrix_instructions(self) -> int:
        return self.count("HMMA|v_mfma|v_wmma")

    @property
    def wide_stores(self) -> int:
        return self.count(r"STG\.E\.128|global_store_(?:dwordx4|b128)")

    @property
    def name(self) -> str:
        """Such as ScanKernel<8,1,2>."""
        match = re.search(r"\d([A-Za-z]+Kernel)(?:I((?:L\w+?E)+)E)?", self.symbol)
        assert match, self.symbol
        arguments = ",".join(re.findall(r"(\d+)E", match[2] or ""))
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


def complaints(kernels: list[Kernel], target: str) -> list[str]:
    found = [
        f"{name} is missing"
        for name in (*MATRIX_KERNELS, *STATE_KERNELS, "PrepareChannelsKernel")
        if not any(kernel.name.startswith(name) for kernel in kernels)
    ]
    has_matrix_units = not target.startswith(WITHOUT_MATRIX_UNITS)
    for kernel in kernels:
        if kernel.stack_bytes > 0:
            found.append(f"{kernel.name} keeps {kernel.stack_bytes} bytes on the stack")
        multiplies = has_matrix_units and kernel.name.startswith(MATRIX_KERNELS)
        if multiplies != (kernel.matrix_instructions > 0):
            found.append(f"{kernel.name} has {kernel.matrix_instructions} matrix instructions")
        for what, pattern in (("calls", "s_swappc"), ("flat accesses", r"\bflat_")):
            if kernel.count(pattern) > 0:
                found.append(f"{kernel.name} has {kernel.count(pattern)} {what}")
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
        print(f"{target:30} registers instructions  matrix")
        for kernel in sorted(kernels, key=lambda kernel: kernel.name):
            counts = f"{kernel.registers:9} {kernel.instructions:12} {kernel.matrix_instructions:7}"
            print(f"  {kernel.name:28} {counts}")
        for complaint in complaints(kernels, target):
            print(f"{target}: {complaint}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
