"""Refusing a SavedModel that contains operations with side effects, before it is loaded."""

from pathlib import Path

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from tfssd.errors import UserError

_ALLOWED_STATEFUL_OPS = {
    *("VarHandleOp", "ReadVariableOp", "AssignVariableOp", "VarIsInitializedOp", "RestoreV2"),
    *("StatefulPartitionedCall", "If", "While", "DisableCopyOnRead", "Assert"),
}
_SAVE_OPS = {
    "SaveV2",
    "MergeV2Checkpoints",
}  # in every SavedModel, in a function that nothing calls
_IO_OP_NAME_PARTS = ("File", "PyFunc", "ImmutableConst", "Debug", "Rpc", "Dataset")


def check_saved_model_ops(path: Path) -> None:
    for graph in SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs:
        functions = {
            function.signature.name: function.node_def
            for function in graph.graph_def.library.function
        }
        save_functions = {
            name for name, nodes in functions.items() if any(n.op in _SAVE_OPS for n in nodes)
        }
        exported_functions = set(graph.object_graph_def.concrete_functions)
        # Without an object graph, TensorFlow would run the outer graph's initializers.
        refused = (
            save_functions & exported_functions if exported_functions else {"a TensorFlow 1 graph"}
        )
        for name, nodes in functions.items():
            for node in nodes:
                called = {f.name for a in node.attr.values() for f in (a.func, *a.list.func)}
                refused |= save_functions & {node.op, *called}
                definition = op_def_registry.get(node.op)
                allowed = _ALLOWED_STATEFUL_OPS | (
                    _SAVE_OPS | {"ShardedFilename"} if name in save_functions else set()
                )
                is_stateful = definition is None or definition.is_stateful
                if node.op not in allowed and (
                    is_stateful or any(part in node.op for part in _IO_OP_NAME_PARTS)
                ):
                    refused.add(node.op)
        if refused:
            raise UserError(f"{path} contains {min(refused)}, which is unsafe: use the .keras file")
