"""Reading Bazel's compact execution log, also while Bazel is still writing it.

The log is a zstd stream of length-prefixed `ExecLogEntry` messages, which Bazel's `spawn.proto`
defines. An entry comes after each entry that it refers to. The format has been stable since Bazel
7.4, which also gave the flag its name.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import IO, Any

from tfci.bazel.why.zstd import zstd

# The fields that tfci reads: `NAME:NUMBER:TYPE`, with `*` for a repeated one. Text is read as
# bytes, which protobuf does not check for UTF-8.
_MESSAGES = {
    "Entry": """id:1:uint32 file:3:File directory:4:Directory unresolved_symlink:5:Pair
        input_set:6:InputSet spawn:7:Spawn symlink_action:8:Pair
        symlink_entry_set:9:SymlinkSet runfiles_tree:10:Runfiles""",
    "Pair": "name:1:bytes value:2:bytes",
    "Digest": "hash:1:string",
    "File": "path:1:bytes digest:2:Digest",
    "Directory": "path:1:bytes files:2:File*",
    "InputSet": "transitive_set_ids:4:uint32* input_ids:5:uint32*",
    "SymlinkSet": "direct_entries:1:Symlink* transitive_set_ids:2:uint32*",
    "Symlink": "input_id:2:uint32",
    "Runfiles": """path:1:bytes input_set_id:2:uint32 symlinks_id:3:uint32
        root_symlinks_id:4:uint32 repo_mapping_manifest:6:File""",
    "Platform": "properties:1:Pair*",
    "Output": "invalid_output_path:4:bytes output_id:5:uint32",
    "Spawn": """args:1:bytes* env_vars:2:Pair* platform:3:Platform input_set_id:4:uint32
        outputs:6:Output* target_label:7:bytes mnemonic:8:bytes exit_code:9:int32 runner:11:string
        cache_hit:12:bool remote_cacheable:15:bool""",
}


def entries(compressed: IO[bytes]) -> Iterator[Any]:
    """Yield each whole entry. A Bazel that was killed leaves its log cut short."""
    stream: Any = zstd.ZstdFile(compressed)
    with stream, suppress(EOFError, ValueError):
        if not stream.peek(1):
            return  # A command that writes no log need not import protobuf.
        from google.protobuf import message, proto

        entry_class = _entry_class()
        with suppress(message.DecodeError):
            while (entry := proto.parse_length_prefixed(entry_class, stream)) is not None:
                yield entry


@cache
def _entry_class() -> Any:
    """Build the message class. Generated code would tie tfci to one release of protobuf."""
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="tfci_execution_log.proto", syntax="proto3")
    kinds = descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, number, kind in (text.split(":") for text in fields.split()):
            field = message.field.add(name=field_name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(kinds, f"TYPE_{kind.rstrip('*').upper()}")
            else:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind.rstrip('*')}"
            if name == "Entry" and field_name != "id":
                field.oneof_index = 0
    file.message_type[0].oneof_decl.add(name="kind")
    return message_factory.GetMessages([file])["Entry"]
