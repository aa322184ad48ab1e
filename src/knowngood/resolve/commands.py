"""The one rendering of a plan, for pip and for uv. Every word is quoted, since people paste these."""

import shlex
from collections.abc import Iterable, Sequence

from knowngood.addresses import without_login
from knowngood.fetch import settings as index_settings
from knowngood.redaction import HIDDEN
from knowngood.requirements import name_of
from knowngood.resolve.installers import PIP, Installer, shell_word_for, variable_for_address
from knowngood.resolve.plan import BuildSettings, InstallPlan, Method, OriginKind, PlannedPackage
from knowngood.resolve.uv_project import additions


def render(plan: InstallPlan, installer: Installer = PIP) -> list[str]:
    """The commands, in order. Each is to run only if the one before it succeeded."""
    commands = []
    if plan.search_path is not None:
        commands.append(set_search_path(plan.search_path))
    commands += _lock(plan.wheels, plan.keep, installer)
    if plan.remove:
        commands += _remove(plan, installer)

    from_pytorch = [wheel for wheel in plan.wheels if wheel.origin.kind is OriginKind.PYTORCH]
    others = [wheel for wheel in plan.wheels if wheel not in from_pytorch]
    keep = list(plan.keep)
    if from_pytorch:
        commands += _install_wheels(from_pytorch, keep, plan, installer)
        keep += [wheel.requirement for wheel in from_pytorch if wheel.name == "torch"]
    if others:
        commands += _install_wheels(others, keep, plan, installer)
        keep += [wheel.requirement for wheel in others if wheel.name == "torch"]
    for package in plan.builds:
        commands += _build(package, keep, installer)
    return commands


def install_command(arguments: Sequence[str]) -> str:
    return shlex.join(["knowngood", "install", *arguments])


def one_line(plan: InstallPlan, installer: Installer = PIP) -> str:
    return " && ".join(render(plan, installer))


def set_search_path(folders: Sequence[str]) -> str:
    if not folders:
        return "unset LD_LIBRARY_PATH"
    return f"export LD_LIBRARY_PATH={shlex.quote(':'.join(folders))}"


def conda_command(packages: Sequence[str]) -> str:
    return f"conda install -c conda-forge {shlex.join(packages)}"


def _quoted(words: Iterable[str]) -> list[str]:
    return [shlex.quote(word) for word in words]


def _pip_command(installer: Installer, action: str, words: Sequence[str]) -> str:
    """Of pip, or of `uv pip`. `words` are quoted already."""
    start = list(installer.program)
    start += ["pip", action] if installer.is_uv else [action]
    if installer.uv_project:
        start += ["--project", str(installer.uv_project.folder)]
    if installer.python:
        start += ["--python", installer.python]
    if installer.breaks_system_packages:
        start.append("--break-system-packages")
    return " ".join([*_quoted(start), *words])


def _install(installer: Installer, words: Sequence[str]) -> str:
    return _pip_command(installer, "install", [*installer.index_options, *words])


def _lock(packages: Sequence[PlannedPackage], keep: Sequence[str], installer: Installer) -> list[str]:
    """In a uv project, these record the change. They sync nothing, which would move other packages too."""
    project = installer.uv_project
    if not project:
        return []
    requirements: dict[str, str] = {}
    where: list[str] = []
    for package in packages:
        is_locked = package.version in project.locked.get(package.name, ())
        if package.name in index_settings.pinned_indexes() and package.method is Method.WHEEL and package.version:
            if not is_locked:  # the project names its index already
                requirements[package.name] = f"{package.name}=={package.version}"
        elif not (is_locked and package.origin.kind is OriginKind.INDEX):
            requirements[package.name] = package.requirement
            where += _where(package, installer)
    for requirement in keep if requirements else []:
        if requirement.partition("==")[2] not in project.locked.get(name_of(requirement), ()):
            requirements[name_of(requirement)] = requirement

    start = [*installer.program, "add", "--project", str(project.folder)]
    if any(package.method is not Method.WHEEL for package in packages):
        start += ["--no-build-isolation", "--no-workspace"]
    commands, places = [], additions(project, requirements)
    for number, (options, texts) in enumerate(places.items(), 1):
        # Only the last one locks, since the project's pins disagree until all of them are changed.
        mode = "--no-sync" if number == len(places) else "--frozen"
        commands.append(
            " ".join([*_quoted([*start, mode, *options]), *installer.index_options, *_quoted(texts), *where])
        )
    return commands


def _remove(plan: InstallPlan, installer: Installer) -> list[str]:
    """These must go first, since removing them later would delete files of their successors.

    A dry run before that shows that the successors can be had.
    """
    commands = []
    if plan.wheels:
        as_if_absent = "--reinstall" if installer.is_uv else "--ignore-installed"
        words = ["--dry-run", "--quiet", "--no-deps", as_if_absent]
        commands.append(_install(installer, [*words, *_wanted(plan.wheels, [], installer)]))
    without_asking = [] if installer.is_uv else ["-y"]
    commands.append(_pip_command(installer, "uninstall", [*without_asking, *_quoted(plan.remove)]))
    return commands


def _install_wheels(
    wheels: Sequence[PlannedPackage], keep: Sequence[str], plan: InstallPlan, installer: Installer
) -> list[str]:
    """A reinstall is the installer's own, which has the new wheel in hand before it removes the old one."""
    private = [wheel for wheel in wheels if wheel.origin.kind is OriginKind.PRIVATE]
    commands = [_install_from_its_page(wheel, installer) for wheel in private]
    again = [wheel for wheel in wheels if wheel.reinstalls and wheel not in private]
    newest = [wheel for wheel in wheels if not wheel.version and wheel.specifier is None]
    wanted = _wanted(wheels, keep, installer)
    if installer.is_uv:
        options = []
        for wheel in again:
            options += ["--reinstall-package", wheel.name]
        for wheel in newest:
            options += ["--upgrade-package", wheel.name]
        return [*commands, _install(installer, [*_quoted(options), *wanted])]

    # pip can only force every package or none, so those go by themselves, and a second command adds what they need.
    if again:
        commands.append(_install(installer, ["--force-reinstall", "--no-deps", *_wanted(again, [], installer)]))
    names = {wheel.name for wheel in again}
    needs_nothing_more = len(again) == len(wheels) and names == {*plan.versions, *plan.from_source}
    if not needs_nothing_more:
        commands.append(_install(installer, ["--upgrade", *wanted] if newest else wanted))
    return commands


def _install_from_its_page(wheel: PlannedPackage, installer: Installer) -> str:
    """With no index, since the default one has someone else's package of this name and version."""
    words = ["--no-index", "--force-reinstall", "--no-deps", "--find-links", _page_of(wheel)]
    return _pip_command(installer, "install", [*words, shlex.quote(wheel.requirement)])


def _page_of(wheel: PlannedPackage) -> str:
    address, page = wheel.origin.address, wheel.origin.page
    word = shell_word_for(address) or variable_for_address(address, 1)
    if not page:
        return word
    return word + shlex.quote(page if address.endswith("/") else f"/{page}")


def _wanted(wheels: Sequence[PlannedPackage], keep: Sequence[str], installer: Installer) -> list[str]:
    """The requirements, and after them the options that say where they are."""
    words = _quoted([*(wheel.requirement for wheel in wheels), *keep])
    for options in dict.fromkeys(_where(wheel, installer) for wheel in wheels):
        words += options
    return words


def _where(wheel: PlannedPackage, installer: Installer) -> tuple[str, ...]:
    address = wheel.origin.address
    if wheel.origin.kind is OriginKind.PYTORCH:
        # UV_DEFAULT_INDEX would outrank uv's --index-url, and keep the torch that is there.
        option = "--index" if installer.is_uv else "--index-url"
        return option, shell_word_for(address) or _under_the_torch_index(address)
    if wheel.origin.kind is OriginKind.PUBLISHED:
        if installer.is_uv:  # given the whole index, uv stops at a host that answers 403 for the pages that it lacks
            return "--find-links", shlex.quote(f"{address}{wheel.name}/")
        return "--extra-index-url", shlex.quote(address)
    return ()


def _under_the_torch_index(address: str) -> str:
    """For a mirror of PyTorch's index that has a login. Only a variable can name one here."""
    root, _, label = address.rpartition("/")
    word = shell_word_for(root) or shell_word_for(f"{root}/")
    return f"{word}/{shlex.quote(label)}" if word else shlex.quote(without_login(address))


def _build(package: PlannedPackage, keep: Sequence[str], installer: Installer) -> list[str]:
    """The last command builds and installs it."""
    settings, origin = package.build, package.origin
    commands = []
    if settings.conda:
        commands.append(conda_command(settings.conda))
    if package.method is Method.PORTED_BUILD:
        commands.append(f"{settings.patch_command} --into {shlex.quote(origin.address)}")

    steps = []
    if settings.tools:
        steps.append(_install(installer, _quoted([*settings.tools, *keep])))
    if origin.kind is OriginKind.FOLDER and package.method is Method.BUILD:
        # setuptools would link again the objects that it made for the other torch.
        steps.append(f"rm -rf {shlex.quote(origin.address)}/build/{{temp,lib}}.*")

    words = _build_options(package, installer)
    if package.method is Method.PORTED_BUILD or not package.reinstalls:  # a rebuild is what the lock has already
        steps += [" ".join([*_assignments(settings), add]) for add in _lock([package], keep, installer)]
    if package.reinstalls:
        words += ["--force-reinstall", "--no-deps"]
        keep = []
    if origin.is_editable:
        words.append("-e")
    words += [_source_of(package, installer), *_quoted(keep)]
    steps.append(" ".join([*_assignments(settings), _install(installer, words)]))
    return [*commands, " && ".join(steps)]


def _build_options(package: PlannedPackage, installer: Installer) -> list[str]:
    # Isolation would build against another torch, and the cache may hold a wheel that was built for one.
    words = ["--no-build-isolation", "--no-cache" if installer.is_uv else "--no-cache-dir"]
    if package.origin.kind in (OriginKind.INDEX, OriginKind.PRIVATE):
        words += ["--no-binary", shlex.quote(package.name)]
    if package.origin.kind is OriginKind.PRIVATE:
        words += ["--no-index", "--find-links", _page_of(package)]

    secrets = 0
    for argument in package.build.args:
        is_key_and_value = "=" in argument and not argument.startswith("-")
        setting = argument if is_key_and_value else f"--build-option={argument}"
        word = shlex.quote(f"--config-settings={setting}")
        while HIDDEN in word:  # such a word stands in single quotes, which must end for the variable
            secrets += 1
            word = word.replace(HIDDEN, f"'{_variable_to_set(f'KNOWNGOOD_SECRET_{secrets}')}'", 1)
        words.append(word)
    return words


def _source_of(package: PlannedPackage, installer: Installer) -> str:
    if package.version or package.origin.kind is not OriginKind.INDEX or not package.reinstalls:
        return shlex.quote(package.requirement)
    # A rebuild keeps its release, which only that environment knows. Its label names the old build, and is left out.
    show = _pip_command(installer, "show", [shlex.quote(package.name)])
    return f"{shlex.quote(package.name)}==$({show} | sed -n 's/+.*//; s/^Version: //p')"


def _assignments(settings: BuildSettings) -> list[str]:
    words = []
    for name, value in settings.variables.items():
        words.append(f"{name}={_variable_to_set(name) if value == HIDDEN else shlex.quote(value)}")
    return words


def _variable_to_set(name: str) -> str:
    """For a value that the atlas does not publish. The shell stops where the user has not set it."""
    return f'"${{{name}:?set this to the value in the config of the atlas}}"'
