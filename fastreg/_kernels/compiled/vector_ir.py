"""A thin layer over llvmlite, for writing the micro-kernels in explicit vectors."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastreg._kernels.compiled.jit import JIT_IS_OFF, TARGET, Function

# Float64 values per vector. LLVM splits a vector that the CPU lacks: 4 is two NEON registers.
LANES = 8 if "+avx512f" in TARGET[2] else 4

DOUBLE, INT32, INT64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
Value = Any
Choice = TypeVar("Choice")


class Emitter:
    """Builds the instructions of one intrinsic. Addresses are plain 64-bit integers."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def at(self, address: Value, *products: tuple[Value, Value]) -> Value:
        """Address + Σ index · bytes."""
        for index, size in products:
            address = self.builder.add(address, self.builder.mul(_integer(index), _integer(size)))
        return address

    def load(self, address: Value, lanes: int | None = LANES, element: Any = DOUBLE) -> Value:
        kind = element if lanes is None else ir.VectorType(element, lanes)
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Value, address: Value) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        mask = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, second, mask)

    def splat(self, scalar: Value, lanes: int = LANES) -> Value:
        blank = ir.Constant(ir.VectorType(DOUBLE, lanes), ir.Undefined)
        return self.shuffle(
            self.builder.insert_element(blank, scalar, INT32(0)), blank, [0] * lanes
        )

    def transpose(self, pieces: Sequence[Value]) -> list[Value]:
        """From 2n vectors of n values, n vectors of 2n. Joining halves comes free with a load."""
        half = len(pieces) // 2
        vectors = [self.shuffle(pieces[k], pieces[half + k], range(2 * half)) for k in range(half)]
        for gap in (1 << power for power in range(half.bit_length() - 1)):
            lanes = _interleaved(2 * half, gap)
            for k in (k for k in range(half) if not k & gap):
                a, b = vectors[k], vectors[k + gap]
                vectors[k] = self.shuffle(a, b, lanes)
                vectors[k + gap] = self.shuffle(a, b, [lane + gap for lane in lanes])
        return vectors

    def accumulator(self, start: Value = None) -> Value:
        """A vector variable, zero unless given, that LLVM will keep in a register."""
        zero = ir.Constant(ir.VectorType(DOUBLE, LANES), [0.0] * LANES)
        return cgutils.alloca_once_value(self.builder, zero if start is None else start)

    def add_product(self, accumulator: Value, a: Value, b: Value) -> None:
        product = self.builder.fmul(a, b, flags=["contract"])
        total = self.builder.fadd(self.builder.load(accumulator), product, flags=["contract"])
        self.builder.store(total, accumulator)

    def sums(self, accumulators: Sequence[Value]) -> Value:
        """One vector of the sums of four accumulators, or of eight with eight lanes."""

        def add_halves(a: Value, b: Value, gap: int) -> Value:
            lanes = _interleaved(LANES, gap)
            others = [lane + gap for lane in lanes]
            return self.builder.fadd(self.shuffle(a, b, lanes), self.shuffle(a, b, others))

        vectors, gap = [self.builder.load(accumulator) for accumulator in accumulators], 1
        while len(vectors) > 1:
            vectors = [
                add_halves(*pair, gap) for pair in zip(vectors[::2], vectors[1::2], strict=True)
            ]
            gap *= 2
        total = vectors[0]
        if gap == LANES:
            return total
        return self.builder.fadd(*(self.shuffle(total, total, range(k, k + 4)) for k in (0, 4)))

    def prefetch(self, address: Value) -> None:
        pointer = ir.IntType(8).as_pointer()
        signature = ir.FunctionType(ir.VoidType(), [pointer, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, "llvm.prefetch.p0"
        )
        read, into_second_level, data = INT32(0), INT32(2), INT32(1)
        self.builder.call(
            function, [self.builder.inttoptr(address, pointer), read, into_second_level, data]
        )

    def cases(self, code: Value, choices: Mapping[int, Choice]) -> Iterator[Choice]:
        """A switch: what is emitted for each choice runs when `code` is its key."""
        done = self.builder.append_basic_block("done")
        switch = self.builder.switch(code, done)
        for key, choice in choices.items():
            branch = self.builder.append_basic_block("case")
            switch.add_case(INT64(key), branch)
            self.builder.position_at_end(branch)
            yield choice
            self.builder.branch(done)
        self.builder.position_at_end(done)

    @contextmanager
    def loop(self, stop: Value, step: int = 1, *, plain: bool = True) -> Iterator[Value]:
        """For index in range(0, stop, step). LLVM neither unrolls nor widens a plain loop."""
        bounds = INT64(0), _integer(stop), INT64(step)
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield index
            last_block = self.builder.block
        if plain:
            module = self.builder.module
            hints = [
                module.add_metadata(["llvm.loop.unroll.disable"]),
                module.add_metadata(["llvm.loop.vectorize.width", INT32(1)]),
            ]
            # LLVM wants a loop's node to be distinct, and to name itself first.
            node = module.add_metadata([module.get_unique_name("loop")])
            node.operands = (node, *hints)
            last_block.terminator.set_metadata("llvm.loop", node)


def _interleaved(size: int, gap: int) -> list[int]:
    """Of two vectors' lanes, the even runs of `gap`, from each vector in turn."""
    return [lane - gap + size if lane & gap else lane for lane in range(size)]


def _integer(value: Value) -> Value:
    return INT64(value) if isinstance(value, int) else value


def emitted_by(emit: Callable[..., Value]) -> Callable[[Function], Function]:
    """Compile calls of a function as `emit` writes them; its own body serves with the JIT off.

    `emit` gets an `Emitter`, then the arguments, with each array as the address of its data.
    It returns the function's result, if that is an integer.
    """

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Value:
        arguments = [
            builder.ptrtoint(context.make_array(kind)(context, builder, value).data, INT64)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        result = emit(Emitter(builder), *arguments)
        return context.get_dummy_value() if result is None else result

    def decorate(function: Function) -> Function:
        result = types.int64 if function.__annotations__["return"] is int else types.void

        def typer(typing_context: Any, *kinds: Any) -> Any:
            return result(*kinds), codegen

        named = inspect.signature(function).parameters.values()
        first = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        typer.__signature__ = inspect.Signature([first, *named])  # type: ignore[attr-defined]
        typer.__name__ = function.__name__
        return function if JIT_IS_OFF else cast("Function", intrinsic(typer))

    return decorate
