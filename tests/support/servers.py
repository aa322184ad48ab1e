"""A server on loopback that plays a package index, a conda mirror, NVIDIA's archive or a container registry."""

import gzip
import hashlib
import http.server
import io
import json
import re
import tarfile
import zipfile
from urllib.parse import quote


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.requests.append((path, dict(self.headers)))
        missing = 403 if path.startswith(tuple(self.server.forbids_what_it_lacks)) else 404
        reply = self.server.routes.get(path, (missing, {}, b""))
        if self.server.login and self.headers.get("Authorization") != f"Basic {self.server.login}":
            reply = (401, {"WWW-Authenticate": "Basic"}, b"")
        status, headers, body = reply() if callable(reply) else reply
        if status == 200 and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            first, last = int(asked[1]), min(int(asked[2]), len(body) - 1)
            status, headers = 206, {**headers, "Content-Range": f"bytes {first}-{last}/{len(body)}"}
            body = body[first : last + 1]
        self.server.bytes_sent += len(body) * (self.command != "HEAD")
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.requests, self.forbids_what_it_lacks = {}, [], set()
        self.bytes_sent = 0
        self.login = None  # in base64; with it, every request must log in
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"

    def close(self):
        self.shutdown()
        self.server_close()

    def serve(self, path, body, kind="application/octet-stream", **headers):
        self.routes[path] = (200, {"Content-Type": kind, **headers}, body)

    def serve_project(self, root, name, files):
        """A simple-index page and its files, given as file name to content."""
        links = []
        for filename, content in files.items():
            path = f"/files/{filename.replace('+', '%2B')}"
            self.serve(path, content)
            self.serve(f"/files/{filename}", content)
            links.append(f'<a href="{path}#sha256={hashlib.sha256(content).hexdigest()}">{filename}</a>')
        self.serve(f"{root}/{name}/", "\n".join(links).encode(), "text/html")

    def serve_cuda_release(self, release, parts):
        """As NVIDIA's redistributable archive has it, under /redist. `parts` maps a name to its file's content."""
        manifest = {"release_date": "2022-10-03"}
        for name, content in parts.items():
            path = f"{name}/linux-x86_64/{name}-linux-x86_64-{release}-archive.tar.xz"
            self.serve(f"/redist/{path}", content)
            digests = {kind: hashlib.new(kind, content).hexdigest() for kind in ("sha256", "md5")}
            file = {"relative_path": path, **digests, "size": str(len(content))}
            other = {**file, "relative_path": path.replace("x86_64", "sbsa")}
            manifest[name] = {
                "name": name,
                "license": "CUDA",
                "version": release,
                "linux-x86_64": file,
                "linux-sbsa": other,
            }
        self.serve(f"/redist/redistrib_{release}.json", json.dumps(manifest).encode())

    def serve_cuda_debs(self, packages):
        """As NVIDIA's flat repository beside /redist. `packages` maps a name and a version to its file's content."""
        folder, paragraphs = "/repos/ubuntu2004/x86_64", []
        for (name, version), content in packages.items():
            file = f"{name}_{version}_amd64.deb"
            self.serve(f"{folder}/{file}", content)
            paragraphs.append(
                f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nFilename: ./{file}\nSize: {len(content)}\n"
                f"SHA256: {hashlib.sha256(content).hexdigest()}\nDescription: a part\n of CUDA\n"
            )
        self.serve(f"{folder}/Packages.gz", gzip.compress("\n".join(paragraphs).encode()), "application/x-gzip")

    def serve_torch_index(self, wheels, folder="/whl", unhashed=()):
        """As PyTorch's is: 403 for a missing page, hashes only in some links, and metadata beside each wheel."""
        self.forbids_what_it_lacks.add("/whl/")
        pages = {}
        for filename, content in wheels.items():
            name, version = filename.split("-")[:2]
            path = f"{folder}/files/{quote(filename)}"
            self.serve(path, content)
            self.serve(
                f"{path}.metadata", zipfile.ZipFile(io.BytesIO(content)).read(f"{name}-{version}.dist-info/METADATA")
            )
            fragment = "" if name in unhashed else f"#sha256={hashlib.sha256(content).hexdigest()}"
            link = f'<a href="{path}{fragment}" data-dist-info-metadata="true">{filename}</a><br/>'
            pages.setdefault(name.replace("_", "-"), []).append(link)
        for name, links in pages.items():
            self.serve(f"{folder}/{name}/", "\n".join(links).encode(), "text/html")

    def serve_image(self, repository, tag, layer):
        """An image with one layer, given as a tar file's content. Returns its digest."""

        def blob(content, kind):
            digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
            self.serve(f"/v2/{repository}/blobs/{digest}", content)
            return {"mediaType": f"application/vnd.docker.{kind}", "size": len(content), "digest": digest}

        layers = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
        config = json.dumps({"architecture": "amd64", "os": "linux", "rootfs": layers, "config": {}}).encode()
        kind = "application/vnd.docker.distribution.manifest.v2+json"
        parts = {
            "config": blob(config, "container.image.v1+json"),
            "layers": [blob(gzip.compress(layer, 1), "image.rootfs.diff.tar.gzip")],
        }
        manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, **parts}).encode()
        digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
        self.serve("/v2/", b"{}", "application/json")
        for reference in (tag, digest):
            self.serve(f"/v2/{repository}/manifests/{reference}", manifest, kind, **{"Docker-Content-Digest": digest})
        return digest


def wheel(name, version, files=None, tag="py3-none-any", requires=(), author=None):
    """A wheel's file name and content."""
    info, content = f"{name}-{version}.dist-info", io.BytesIO()
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    if author:
        metadata.append(f"Author: {author}")
    members = {
        **(files or {f"{name}/__init__.py": ""}),
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*members, f"{info}/RECORD"])
    with zipfile.ZipFile(content, "w") as archive:
        for path, text in members.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-{tag}.whl", content.getvalue()


def tar_of(files, mode="w"):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()
