"""Reads a compiled kernel for what the tests cannot run without a GPU."""

import re

INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?\w+ )?\s*([\w.]+) *([^;]*);")
WRITES_NOTHING = ("ST", "RED", "BAR", "R2UR", "ISETP", "FSETP", "WARPSYNC", "BRX")


def instructions(sass):
    return {int(at, 16): rest for at, *rest in INSTRUCTION.findall(sass)}


def is_serialised(sass):
    """When ptxas doubts that products may overlap, it waits after each one."""
    return 0 < sass.count("GMMA.") <= sass.count("WARPGROUP.DEPBAR")


def spills_in_inner_loops(sass):
    """The count for each innermost loop that has a product."""
    code = instructions(sass)
    jumps = [
        range(int(operands.split()[-1], 16), at, 16)
        for at, (condition, opcode, operands) in code.items()
        if condition and opcode.startswith("BRA")
    ]
    loops = [jump for jump in jumps if any("MMA." in code[at][1] for at in jump)]
    inner = [a for a in loops if not any(b != a and b[0] in a and b[-1] in a for b in loops)]
    return [sum(code[at][1].startswith(("LDL", "STL")) for at in loop) for loop in inner]


def unset_registers(sass):
    """Uniform registers that are added to before anything sets them.

    ptxas 12.8 can lose the address of shared memory that two products read in different layouts.
    """
    known, unset = set(), []
    for _, opcode, operands in instructions(sass).values():
        target, _, sources = operands.partition(",")
        if opcode.startswith("UIADD3"):
            unset += [each for each in re.findall(r"UR(\d+)", sources) if int(each) not in known]
        for first in map(int, re.findall(r"UR(\d+)", operands)):
            is_pair = f"UR{first}" == target and re.search(r"\.(64|WIDE)", opcode)
            known.update(range(first, first + 2 if is_pair else first + 1))
    return unset


def written(opcode, operands):
    target = re.match(r"(?:P\w, )?R(\d+)", operands)
    if not target or opcode.startswith(WRITES_NOTHING) or "GMMA" in opcode:
        return set()
    is_pair = re.search(r"\.(64|WIDE)|CS2R", opcode)
    count = 4 if re.search(r"\.128|LDSM.*\.4", opcode) else 2 if is_pair else 1
    return set(range(int(target[1]), int(target[1]) + count))


def overwritten_operands(sass):
    """Where, on any path, a register is written while the tensor cores may still be reading it.

    ptxas is meant to prevent that, and does not always. The result is then wrong only now and then.
    """
    code = instructions(sass)
    found, visited = set(), set()
    # With each address: the registers of each group of products in flight, and of the open one.
    paths = [(at, (frozenset(),)) for at, (_, opcode, _) in code.items() if "GMMA" in opcode]
    while paths:
        at, groups = path = paths.pop()
        if path in visited or at not in code:
            continue
        visited.add(path)
        condition, opcode, operands = code[at]
        if any(written(opcode, operands) & group for group in groups):
            found.add(at)
        if "GMMA" in opcode:
            left = re.match(r"R\d+, R(\d+)", operands)
            read = range(int(left[1]), int(left[1]) + 4) if left else ()
            groups = (*groups[:-1], groups[-1].union(read), *[frozenset()] * ("gsb0" in operands))
        elif opcode.startswith("WARPGROUP.DEPBAR"):
            groups = groups[-1 - int(operands.split()[-1], 16) :]
        if not any(groups):
            continue
        if opcode.startswith("BRA"):
            paths.append((int(operands.split()[-1], 16), groups))
        if condition or "," in operands or not opcode.startswith(("BRA", "EXIT")):
            paths.append((at + 16, groups))
    return sorted(found)
