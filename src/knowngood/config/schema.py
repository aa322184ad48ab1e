"""The keys of matrix.yaml. docs/config.md describes each."""

import functools
import os
import re
import shlex
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from knowngood.causes import CAUSES
from knowngood.config import values
from knowngood.model import AXES, DeviceCode

OFF = "none"


def _wrong_key(key: str, message: str, fix: str) -> PydanticCustomError:
    return PydanticCustomError("key", "{message}", {"key": key, "message": message, "fix": fix})


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _path_means_folder(source: Any) -> Any:
    return {"folder": source} if isinstance(source, str) else source


def _path_means_file(patch: Any) -> Any:
    return {"file": patch} if isinstance(patch, str) else patch


def _list_means_one_value(archs: Any) -> Any:
    return ";".join(map(str, archs)) if isinstance(archs, list) else archs


def _axis(name: str) -> AfterValidator:
    return AfterValidator(functools.partial(values.normalize, name))


def _inside(path: str) -> str:
    if path.startswith("/") or ".." in PurePosixPath(path).parts or not path:
        raise ValueError(f"`{path}` must be a path inside the source")
    return path


def _requirement(text: str) -> str:
    try:
        if Requirement(text).url:
            raise ValueError("a requirement with a URL can't be locked; name a release on the index")
    except InvalidRequirement:
        raise ValueError(f"`{text}` is not a requirement such as numpy<2") from None
    return text


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"`{name}` must be letters, digits and _")
    return name


def _own_axis(name: str) -> str:
    if name in AXES:
        raise ValueError(f"`{name}` is a built-in axis; choose another name")
    return _identifier(name)


def _cause(name: str) -> str:
    if name not in CAUSES:
        raise ValueError(f"there is no cause `{name}`; {values.suggestion(name, CAUSES)}")
    return name


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"`{text}` is not a regular expression: {error}") from None
    return text


def _words(text: str) -> str:
    shlex.split(text)  # raises for an unclosed quote
    return text


def _address(text: str) -> str:
    if text.startswith("-") or not text.strip():
        raise ValueError(f"`{text}` is not an address")
    return OFF if text.lower() == OFF else text


def _selector(selector: dict[str, list[str]]) -> dict[str, list[str]]:
    if not selector:
        raise ValueError("names no axis, so it would match every cell")
    return {axis: [values.normalize_pattern(axis, text) for text in texts] for axis, texts in selector.items()}


def _flatten_vars(selector: Any) -> Any:
    if isinstance(selector, dict) and isinstance(selector.get("vars"), dict):
        built_in = {key: value for key, value in selector.items() if key != "vars"}
        return built_in | selector["vars"]
    return selector


OneOrMore = BeforeValidator(_listed)
Texts = Annotated[list[str], OneOrMore]
SourcePath = Annotated[str, AfterValidator(_inside)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Address = Annotated[str, AfterValidator(_address)]
Requirements = Annotated[list[Annotated[str, AfterValidator(_requirement)]], OneOrMore]
Patterns = Annotated[list[Annotated[str, AfterValidator(_regex)]], OneOrMore]
Where = Annotated[dict[str, Texts], BeforeValidator(_flatten_vars), AfterValidator(_selector)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise _wrong_key(key, "unknown key", values.suggestion(key, cls.model_fields))
        return {key: value for key, value in data.items() if value is not None}

    def _require_one(self, *keys: str) -> None:
        if sum(getattr(self, key) is not None for key in keys) != 1:
            raise ValueError(f"give exactly one of {', '.join(keys)}")


class SourceConfig(Section):
    folder: str | None = None
    git: Address | None = None
    ref: Annotated[str, _axis("ref")] | None = None
    subdir: SourcePath | None = None
    pypi: Annotated[str, AfterValidator(_requirement)] | None = None
    kind: Literal["sdist", "wheel"] = "sdist"

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self._require_one("folder", "git", "pypi")
        if self.ref and not self.git:
            raise ValueError("`ref` goes with `git`")
        return self

    @property
    def is_foreign(self) -> bool:
        """Someone else's code, which is not run outside a container unasked."""
        return bool(self.git or self.pypi)


class Axes(Section):
    cuda: Annotated[list[Annotated[str, _axis("cuda")]], OneOrMore] = []
    torch: Annotated[list[Annotated[str, _axis("torch")]], OneOrMore] = []
    cutlass: Annotated[list[Annotated[str, _axis("cutlass")]], OneOrMore] = []
    compiler: Annotated[list[Annotated[str, _axis("compiler")]], OneOrMore] = []
    python: Annotated[list[Annotated[str, _axis("python")]], OneOrMore] = []
    arch: Annotated[list[Annotated[str, BeforeValidator(_list_means_one_value), _axis("arch")]], OneOrMore] = []
    ref: Annotated[list[Annotated[str, _axis("ref")]], OneOrMore] = []
    vars: dict[Annotated[str, AfterValidator(_own_axis)], Texts] = {}

    def written(self) -> dict[str, list[str]]:
        """The configured axes, each with its values before ranges are resolved."""
        every = {axis: getattr(self, axis) for axis in AXES} | dict(sorted(self.vars.items()))
        return {axis: specs for axis, specs in every.items() if specs}


class Matrix(Axes):
    exclude: Annotated[list[Where], OneOrMore] = []
    include: Annotated[list[Axes], OneOrMore] = []

    @model_validator(mode="after")
    def _has_axes(self) -> Self:
        if not any(block.written() for block in self.blocks):
            raise ValueError('has no axis; add one, such as cuda: ["12.6"]')
        return self

    @property
    def blocks(self) -> list[Axes]:
        return [self, *self.include]

    @property
    def variables(self) -> set[str]:
        return {name for block in self.blocks for name in block.vars}


class Jit(Section):
    name: Identifier = "extension"
    sources: Annotated[list[SourcePath], OneOrMore] | None = None
    include_paths: Annotated[list[SourcePath], OneOrMore] = []
    cflags: Texts = []
    cuda_cflags: Texts = []
    ldflags: Texts = []
    run: str | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self._require_one("sources", "run")
        return self


class CutlassSupply(Section):
    path: SourcePath | None = None
    variable: Identifier | None = None


class Workarounds(Section):
    replace_flags: dict[str, str] = {}
    narrow_gencode: bool = False


class Build(Section):
    env: dict[Identifier, str] = {}
    requires: Requirements = []
    conda: Annotated[list[Annotated[str, Field(pattern=r"^[\w.-]+[\w.*=<>!,| ]*$")]], OneOrMore] = []
    args: Texts = []
    device_code: DeviceCode = "linked"
    imports: Annotated[list[Annotated[str, Field(pattern=r"^[^\W\d]\w*(\.\w+)*$")]], OneOrMore] | None = None
    prebuilt: bool = False
    lean: bool = False
    jit: Annotated[list[Jit], OneOrMore] = []
    run: str | None = None
    artifacts: Annotated[list[SourcePath], OneOrMore] = []
    cutlass: CutlassSupply = Field(default_factory=CutlassSupply)
    workarounds: Workarounds = Field(default_factory=Workarounds)
    timeout: float = Field(3600, gt=0, le=604800)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.jit and self.run:
            raise ValueError("give `jit` or `run`, not both")
        if self.prebuilt and (self.jit or self.run or self.args or self.env or self.lean):
            raise ValueError("`prebuilt` builds nothing, so it goes with no `jit`, `run`, `args`, `env` or `lean`")
        if bool(self.run) != bool(self.artifacts):
            raise ValueError("`run` and `artifacts` go together: the command, and the files that it must make")
        if self.args and self.kind != "wheel":
            raise ValueError("`args` are for a wheel's build back end; put them into `run` or `jit` instead")
        if self.imports is not None and self.kind != "wheel":
            raise ValueError("`imports` names modules of a wheel, and this build makes none")
        names = [load.name for load in self.jit if load.sources]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two `jit` entries are named {repeated[0]}; give each a `name` of its own")
        return self

    @property
    def kind(self) -> Literal["wheel", "jit", "command"]:
        if self.jit:
            return "jit"
        return "command" if self.run else "wheel"


class Test(Section):
    pytest: Annotated[str, AfterValidator(_words)] | None = None
    run: str | None = None
    expect: Patterns = []
    forbid: Patterns = []
    compare: SourcePath | None = None
    requires: Requirements = []
    seed: int = Field(0, ge=0, lt=1 << 32)
    sanitizer: bool = False
    timeout: float = Field(600, gt=0, le=604800)
    audit: float = Field(300, ge=0, le=604800)

    @model_validator(mode="after")
    def _output_needs_a_command(self) -> Self:
        if (self.expect or self.forbid) and not self.run:
            raise ValueError("`expect` and `forbid` go with `run`")
        return self

    @property
    def is_set(self) -> bool:
        return self.pytest is not None or bool(self.run or self.compare)


class Toolkit(Section):
    image: Address | None = None
    folder: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        self._require_one("image", "folder")
        return self


class KnownFailure(Section):
    where: Where
    cause: Annotated[str, AfterValidator(_cause), Field(json_schema_extra={"enum": [*CAUSES]})]
    matching: Annotated[str, AfterValidator(_regex)] = ""
    reason: str = ""


class PatchEntry(Section):
    file: Annotated[str, Field(min_length=1)]
    where: Where | None = None


def _address_setting(variable: str, default: str) -> Any:
    return Field(default_factory=lambda: os.environ.get(variable) or default, validate_default=True)


PYTORCH_INDEX = "https://download.pytorch.org/whl"
NVIDIA_CUTLASS = "https://github.com/NVIDIA/cutlass.git"
NVIDIA_ARCHIVE = "https://developer.download.nvidia.com/compute/cuda/redist"
NVIDIA_IMAGES = "nvidia/cuda"


class Config(Section):
    project: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$")] | None = None
    source: Annotated[SourceConfig, BeforeValidator(_path_means_folder)] = Field(
        default_factory=lambda: SourceConfig(folder=".")
    )
    matrix: Matrix
    sample: Literal["all", "pairwise", "boundaries"] = "all"
    torch_index: Address = _address_setting("KNOWNGOOD_TORCH_INDEX", PYTORCH_INDEX)
    cutlass_repository: Address = _address_setting("KNOWNGOOD_CUTLASS_REPOSITORY", NVIDIA_CUTLASS)
    cuda_archive: Address = _address_setting("KNOWNGOOD_CUDA_ARCHIVE", NVIDIA_ARCHIVE)
    cuda_images: Address = _address_setting("KNOWNGOOD_CUDA_IMAGES", NVIDIA_IMAGES)
    toolkits: dict[Annotated[str, _axis("cuda")], Toolkit] = {}
    base: Address | None = None
    patches: Annotated[list[Annotated[PatchEntry, BeforeValidator(_path_means_file)]], OneOrMore] = []
    build: Build = Field(default_factory=Build)
    test: Test = Field(default_factory=Test)
    known_failures: Annotated[list[KnownFailure], OneOrMore] = []
    profiles: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], dict[str, Any] | None] = {}

    @model_validator(mode="after")
    def _prebuilt_is_a_published_wheel(self) -> Self:
        if not self.build.prebuilt:
            return self
        if not self.source.pypi or self.source.kind != "wheel" or self.source.subdir:
            raise _wrong_key("source", "`prebuilt` needs a published wheel", "write {pypi: NAME, kind: wheel}")
        if self.patches:
            raise _wrong_key("patches", "`prebuilt` tests the wheel as it is", "build from its source to patch it")
        for block in self.matrix.blocks:
            for axis in block.written():
                if axis in ("cutlass", "ref"):
                    message = f"`prebuilt` builds nothing, so {axis} would change nothing"
                    raise _wrong_key("matrix", message, "remove it")
        return self


def default_of(key: str) -> Any:
    """A top-level key's value where there is no config."""
    return Config.model_fields[key].get_default(call_default_factory=True)


def unless_off(address: str) -> str | None:
    return None if address == OFF else address
