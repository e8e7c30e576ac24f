"""One pinned environment for each contender, and a process in it that reports to nobody."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CACHE = ROOT / ".cache" / "bench"
# The contenders in the parts on replies and tools. `durable` and `quotes` name their own.
NAMES = (
    "handrail",
    "pydantic",
    "json-repair",
    "instructor",
    "baml-py",
    "guardrails-ai",
    "langchain",
    "pydantic-ai-slim",
    "openai-agents",
    "fastmcp",
    "mcp",
)
_QUIET = {
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "BAML_LOG": "off",
}
_INHERITED = ("PATH", "SYSTEMROOT", "TEMP", "TMP", "TMPDIR", "LD_LIBRARY_PATH")


class Contender:
    def __init__(self, name):
        """`name` is a distribution's. handrail's may have an extra, in brackets."""
        self.name, self._library = name, name.partition("[")[0]
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        self._folder = CACHE / version / name.replace("[", "-").rstrip("]")
        self._python = self._folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self._process = None

    def install(self):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        if not self._python.exists():
            print(f"Installing {self.name} into {self._folder} ...", file=sys.stderr)
            venv = ["venv", "--clear", "--python", sys.executable, self._folder]
            self._run([*uv, *venv])
        wanted = ["--requirement", HERE / "pins" / f"{self.name}.txt"]
        if self._library == "handrail":
            project = self.name.replace("handrail", ".")
            wanted = ["--editable", project, "--constraint", "requirements/pins.txt"]
        install = ["pip", "install", "--exact", "--python", self._python, *wanted]
        self._run([*uv, *install])
        (self._folder / "stderr.txt").unlink(missing_ok=True)

    def ask(self, request, *arguments):
        """Call a function of `worker`. `None` means that the contender does not do such work."""
        if not (answer := self._send(request, *arguments)):
            sys.exit(f"{self.name} broke down; see {self._folder / 'stderr.txt'}")
        return json.loads(answer)

    def ask_and_see_killed(self, request, *arguments):
        """Call a function that must kill its process. The next request starts a new one."""
        killed = signal.SIGTERM if os.name == "nt" else -signal.SIGKILL
        if self._send(request, *arguments) or self._process.wait() != killed:
            sys.exit(f"{self.name} was not killed; see {self._folder / 'stderr.txt'}")
        self.close()

    def close(self):
        if self._process:
            self._process.communicate()
            self._process = None

    def _send(self, *request):
        self._process = self._process or self._start()
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._process.stdout.readline()

    def _run(self, command):
        if subprocess.call(command, cwd=ROOT, stdout=sys.stderr):
            sys.exit(f"Could not install {self.name}; uv's message is above.")

    def _start(self):
        # A home of its own: no key or setting of the user's reaches a peer, and guardrails-ai
        # sends metrics unless this file says otherwise.
        home = self._folder / "home"
        home.mkdir(exist_ok=True)
        (home / ".guardrailsrc").write_text("enable_metrics=false\nuse_remote_inferencing=false\n")
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _QUIET
        env |= {"HOME": str(home), "USERPROFILE": str(home), "PYTHONPATH": str(ROOT)}
        with open(self._folder / "stderr.txt", "a") as errors:
            return subprocess.Popen(
                [self._python, "-m", "benchmarks.peers.worker", self._library],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=home,
                env=env,
            )
