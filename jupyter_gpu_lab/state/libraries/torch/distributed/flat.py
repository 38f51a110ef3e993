"""FSDP1, which wraps a module, and moves its parameters into one flat tensor that it shards."""

from typing import Any, NamedTuple

from ...base import lazy
from ...ranks import Gathering, Share
from . import optimizers
from .pieces import Layout, Wholes

torch = lazy("torch")


class _Member(NamedTuple):
    """One of the parameters in a flat one."""

    whole: Any  # what comes back for it
    layout: Layout
    within: slice  # where this rank's piece of it lies, in the flat shard

    def layout_of(self, local: Any) -> Layout:
        """For something that is laid out as its piece is, such as a gradient."""
        return self.layout._replace(local=local.reshape(-1))


class Unflattening:
    def __init__(self, gathering: Gathering, wholes: Wholes) -> None:
        self._gathering, self._wholes = gathering, wholes
        # By the id of what an optimizer may hold: a flat parameter, or one of its members.
        self._flat: dict[int, list[_Member]] = {}
        self._single: dict[int, _Member] = {}

    def unwrap(self, wrapper: Any) -> None:
        """Give the inner module its parameters back, and have it come back for the wrapper."""
        module, handle = wrapper._fsdp_wrapped_module, wrapper._handle
        for each in module.modules():
            self._gathering.will_change(each)
        self._gathering.replace(wrapper, module)
        module._parameters.pop("_flat_param", None)
        if handle is not None:
            self._unflatten(handle)
        if wrapper.mixed_precision.buffer_dtype is not None and wrapper._is_root:
            _restore_buffers(self._gathering, wrapper)

    def _unflatten(self, handle: Any) -> None:
        flat = handle.flat_param
        if any(flat._param_extensions):
            raise NotImplementedError("FSDP1 over tensor parallelism")
        if not all(getattr(flat, "_contiguities", ())):
            raise NotImplementedError("FSDP1 with parameters that are not contiguous")
        shard = getattr(flat, "_local_shard", flat.data)
        grad = self._shard_of_grad(handle, shard)
        share = Share(None, 0, 1)
        if handle.uses_sharded_strategy:
            share = Share(handle.process_group.group_name, handle.rank, handle.world_size)
        members = [
            self._member(handle, number, share, shard, grad) for number in range(flat._num_params)
        ]
        self._flat[id(flat)] = members
        for name, module, _, first_name, first_module, _ in flat._shared_param_infos:
            _register(module, name, first_module._parameters[first_name])
        for module in flat._modules:
            self._restore_order(module)
        start = (share.slot or 0) * len(shard)
        runs = (((start, start + len(shard)),),)
        layout = Layout((len(shard) * share.slots,), handle.device.type, share, runs, shard)
        self._gathering.replace(flat, self._wholes.tensor(flat, layout, None))

    def _shard_of_grad(self, handle: Any, shard: Any) -> Any:
        """None too where each rank has a whole one of its own, under `no_sync`."""
        flat = handle.flat_param
        grad = flat.grad
        if handle._use_orig_params and all(each.grad is None for each in flat._params):
            return None
        return grad if grad is not None and grad.shape == shard.shape else None

    def _member(self, handle: Any, number: int, share: Share, shard: Any, grad: Any) -> _Member:
        flat = handle.flat_param
        (name, module, _), shape = flat._param_infos[number], tuple(flat._shapes[number])
        place, within, runs = flat._shard_param_infos[number], slice(0, 0), ((0, 0),)
        if place.in_shard:
            within = slice(place.offset_in_shard, place.offset_in_shard + place.numel_in_shard)
            runs = ((place.intra_param_start_idx, place.intra_param_end_idx + 1),)
        layout = Layout(shape, handle.device.type, share, (runs,), shard[within])
        kept = flat._params[number] if flat._params else None
        like = flat if kept is None else kept
        has_grad = grad is not None and like.requires_grad
        whole = self._wholes.tensor(
            like,
            layout,
            layout._replace(local=grad[within]) if has_grad else None,
            self._wholes.own(module, name, shape) if kept is None else kept,
        )
        vars(whole).pop("_fsdp_flattened", None)
        _register(module, name, whole)
        member = _Member(whole, layout, within)
        if kept is not None:
            self._single[id(kept)] = member
        return member

    def _restore_order(self, module: Any) -> None:
        """Its parameters were taken out and put back, and an optimizer's state goes by order."""
        noted = self._gathering.notes.get("names", {}).get(id(module), ())
        table = module._parameters
        ordered = {name: table[name] for name in noted if name in table} | table
        table.clear()
        table.update(ordered)

    def convert_optimizer(self, optimizer: Any) -> None:
        """Give it the members of its flat parameters, and split their state likewise."""
        if "param_groups" not in vars(optimizer):  # it only wraps another
            return
        held = [each for group in optimizer.param_groups for each in group["params"]]
        if not any(id(each) in self._flat or id(each) in self._single for each in held):
            return
        states: list[optimizers.State] = []
        shares = []
        for group in optimizer.param_groups:
            parameters = []
            for each in group["params"]:
                state = optimizer.state.get(each, {})
                if not (members := self._members_of(each)):
                    parameters.append(each)
                    states.append(dict(state))
                for member in members:
                    parameters.append(member.whole)
                    states.append(self._state_of(member, each, state))
                    shares.append(member.layout.share)
            group["params"][:] = parameters
            group.pop("param_names", None)
        share = max(shares, key=lambda each: each.slots)
        if any(each != share and each.slots > 1 for each in shares):
            raise NotImplementedError("an optimizer over several process groups")
        optimizers.share_state(self._gathering, self._wholes, optimizer, states, share)

    def _members_of(self, parameter: Any) -> list[_Member]:
        single = self._single.get(id(parameter))
        return [single] if single else self._flat.get(id(parameter), [])

    def _state_of(self, member: _Member, parameter: Any, state: dict) -> optimizers.State:
        """A tensor with an entry for each weight is in pieces. A count of steps is not."""
        within = member.within if id(parameter) in self._flat else slice(None)
        return {
            key: member.layout_of(each.reshape(-1)[within])
            if isinstance(each, torch.Tensor) and each.ndim and each.shape == parameter.shape
            else each
            for key, each in state.items()
        }


def _register(module: Any, name: str, parameter: Any) -> None:
    vars(module).pop(name, None)  # a view of the flat tensor, from the last forward pass
    module._parameters[name] = parameter


def _restore_buffers(gathering: Gathering, root: Any) -> None:
    """Mixed precision has cast them for good."""
    clean = lazy("torch.distributed.fsdp._common_utils").clean_tensor_name
    for name, buffer in root._fsdp_wrapped_module.named_buffers():
        dtype = root._buffer_name_to_orig_dtype.get(clean(name), buffer.dtype)
        gathering.assign(buffer, "data", buffer.to(dtype))
