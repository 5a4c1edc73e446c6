"""A simulated second device. It computes on the CPU, and refuses what a GPU would.

Importing this makes it PyTorch's accelerator for good, so only the tests in tests/simulated do, in a process of their
own. It rests on PyTorch's experimental support for backends in Python. It has neither autocasting nor a GPU's rounding.
"""

import functools
import os
import re
from contextlib import contextmanager
from importlib import resources

import torch
import yaml
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

NAME = "sim"
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
TAKE_A_SCALAR = {aten.fill_, aten.masked_fill, aten.masked_fill_, *INDEXING}  # as do all pointwise operators
DOUBLES = (torch.float64, torch.complex128)


class Backend(backend_registration._DummyBackendModule):
    """`torch.sim`, as `torch.cuda` is CUDA's. The device draws from the CPU's random numbers."""

    is_like_mps = False
    operators_run = 0

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)


BACKEND = Backend()
backend_registration._setup_privateuseone_for_python_backend(NAME, BACKEND)
DEVICE = torch.device(NAME, 0)
torch.__future__.set_swap_module_params_on_conversion(True)  # Else `model.to` would untie weights, as no GPU does.
torch.autograd.set_multithreading_enabled(False)
os.environ["USE_HUB_KERNELS"] = "0"  # The library `kernels` refuses a device that it does not know.
# A backend in Python has no allocators.
torch.accelerator.empty_cache = lambda: None
torch.Tensor.pin_memory = lambda tensor: tensor


@contextmanager
def like_mps():
    """Also refuse what Apple's GPUs lack: float64, and some kernels."""
    BACKEND.is_like_mps = True
    try:
        yield
    finally:
        BACKEND.is_like_mps = False


@functools.cache
def lacking_on_mps():
    """The operators that the installed PyTorch has a kernel of for the CPU, and none for MPS.

    The SVD is among them, although `torch.linalg.svd` itself moves to the CPU there, with a warning.
    """
    table = resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    on_cpu, on_mps = set(), set()
    for entry in yaml.load(table.read_text(encoding="utf-8"), yaml.CSafeLoader):
        name, backends = re.match(r"\w+", entry["func"])[0], " ".join(entry.get("dispatch", ()))
        if re.search(r"\bCPU\b", backends) and "Composite" not in backends:
            on_cpu.add(name)
        if re.search(r"\bMPS\b", backends):
            on_mps.add(name)
    return on_cpu - on_mps | {"linalg_pinv"}  # That one is listed for all devices, but calls eigh or the SVD.


class OnDevice(torch.Tensor):
    """A tensor on the device. Its numbers are `held` on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if BACKEND.is_like_mps and held.dtype in DOUBLES:
            raise TypeError(f"MPS has no {held.dtype}")
        with torch.inference_mode(held.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
            )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return compute(operator, *args, **kwargs or {})

    # The rest do not pass through the dispatcher.

    @property
    def data(self):
        return super().data

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.held.tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def untyped_storage(self):
        return self.held.untyped_storage()

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __repr__(self):
        return f"{self.held} on {DEVICE}"

    def __format__(self, spec):
        return format(self.held, spec)


def compute(operator, *args, **kwargs):
    """Run an operator that has a tensor on the device, or that makes one."""
    if is_composite(operator):  # These arrive whole only in inference mode.
        return operator.decompose(*args, **kwargs)
    check(operator, args, kwargs)
    BACKEND.operators_run += 1
    if operator is aten.histc.default and not args[0].is_floating_point():  # Only GPUs count whole numbers.
        return operator(args[0].float(), *args[1:], **kwargs).to(args[0].dtype)
    target = kwargs.get("device")
    on_cpu = {name: "cpu" if name == "device" else held(value) for name, value in kwargs.items()}
    result = operator(*map(held, args), **on_cpu)
    if target is not None and target.type != NAME:
        return result.to(target)
    if not operator._schema.is_mutable:
        return tree_map(lambda each: OnDevice(each) if isinstance(each, torch.Tensor) else each, result)
    given = {id(held(each)): each for each in tree_leaves((args, kwargs))}
    return tree_map(lambda each: with_new_shape(given.get(id(each), each)), result)


@functools.cache
def is_composite(operator):
    return operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)


def held(value):
    if isinstance(value, list | tuple):
        return [held(each) for each in value]
    return value.held if isinstance(value, OnDevice) else value


def with_new_shape(tensor):
    """An operator that works in place may have changed the shape."""
    if isinstance(tensor, OnDevice) and (tensor.shape, tensor.stride()) != (tensor.held.shape, tensor.held.stride()):
        tensor.data = OnDevice(tensor.held)
    return tensor


def check(operator, args, kwargs):
    """Raise what CUDA would, or MPS."""
    family = operator.overloadpacket
    if BACKEND.is_like_mps and family.__name__ in lacking_on_mps():
        raise NotImplementedError(f"MPS has no kernel for {operator}")
    if BACKEND.is_like_mps and kwargs.get("dtype") in DOUBLES:  # Even on the way to the CPU.
        raise TypeError("MPS cannot convert to float64")
    if family is aten.copy_:
        return
    if family in INDEXING:  # The indices may stay on the CPU.
        args = (args[0], *args[2:])
    is_for_the_cpu = (family in INDEXING or operator._schema.is_mutable) and args and type(args[0]) is torch.Tensor
    for value in (*args, *kwargs.values()):
        for each in value if isinstance(value, list | tuple) else (value,):
            if isinstance(each, torch.Generator):
                raise RuntimeError(f"{operator}: expected a generator on {DEVICE}, but found one on the CPU")
            if isinstance(each, torch.Tensor) and not isinstance(each, OnDevice):
                takes_a_scalar = family in TAKE_A_SCALAR or torch.Tag.pointwise in operator.tags
                if each.ndim or is_for_the_cpu or not takes_a_scalar:
                    raise RuntimeError(f"{operator}: expected all tensors on one device, but found {DEVICE} and cpu")


def copy_in(source, target, non_blocking=False):
    """`torch.tensor` copies its numbers to the device with subclasses turned off."""
    held(target).copy_(held(source))
    return target


KERNELS = torch.library.Library("aten", "IMPL", "PrivateUse1")
KERNELS.impl("empty.memory_format", functools.partial(compute, aten.empty.memory_format))
KERNELS.impl("empty_strided", functools.partial(compute, aten.empty_strided.default))
KERNELS.impl("_copy_from", copy_in)
