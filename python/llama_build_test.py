"""What the adapters of llama.cpp do around it. `scripts/test --full` runs the real one."""

import argparse
import sys

import pytest
from lockstep import RefusedError
from lockstep.engines import llama_build

BASE = """
class TextModel:  # DeepseekV41ForCausalLM
    def get_vocab_base_pre(self, tokenizer):
        if tokenizer == "unknown":
            raise NotImplementedError
        return tokenizer
"""
CONVERTER = """
import pathlib, sys
from conversion.base import TextModel
tokenizer = pathlib.Path(sys.argv[1], "tokenizer").read_text()
assert tokenizer != "odd", "no kv source"
pathlib.Path(sys.argv[3]).write_text(" ".join([TextModel().get_vocab_base_pre(tokenizer), *sys.argv[4:]]))
"""  # noqa: E501


class Tree:
    def __init__(self, folder):
        self.source, self.model = folder / "it's llama.cpp", folder / "model"
        self.cache = folder / "cache"
        self.write("conversion/base.py", BASE)
        self.write("convert_hf_to_gguf.py", CONVERTER)
        self.configure("ON")
        self.model.mkdir()
        (self.model / "tokenizer").write_text("unknown")

    def write(self, name, text):
        (self.source / name).parent.mkdir(parents=True, exist_ok=True)
        (self.source / name).write_text(text)

    def configure(self, shared):
        settings = f"llama.cpp_SOURCE_DIR:STATIC={self.source}\nBUILD_SHARED_LIBS:BOOL={shared}\n"
        self.write("build/CMakeCache.txt", settings)

    def build(self, *flags):
        parser = argparse.ArgumentParser()
        llama_build.add_options(parser)
        return llama_build.LlamaBuild(parser.parse_args([f"--build={self.source}/build", *flags]))


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("DSV41_CACHE_DIR", str(tmp_path / "cache"))
    return Tree(tmp_path)


def test_a_conversion_is_kept_until_something_that_it_depends_on_changes(tree):
    first = tree.build().gguf(tree.model)
    assert first.read_text() == "deepseek-v3"
    first.write_text("kept")
    assert tree.build().gguf(tree.model).read_text() == "kept"
    assert tree.build("--converter-flags=-a 'b c'").gguf(tree.model).read_text().endswith("-a b c")
    tree.write("conversion/base.py", BASE + "# patched\n")
    assert tree.build().gguf(tree.model).read_text() == "deepseek-v3"
    (tree.model / "tokenizer").write_text("a known one")
    assert tree.build().gguf(tree.model).read_text() == "a known one"


def test_the_draft_head_has_a_conversion_of_its_own(tree):
    build = tree.build("--converter-flags=-a")
    assert build.gguf(tree.model, draft_head=True).read_text() == "deepseek-v3 -a --dspark"
    assert build.gguf(tree.model).read_text() == "deepseek-v3 -a"


def test_a_refused_checkpoint_leaves_nothing_in_the_cache(tree):
    (tree.model / "tokenizer").write_text("odd")
    with pytest.raises(RefusedError, match=r"converter refuses it \(AssertionError: no kv source"):
        tree.build().gguf(tree.model)
    assert [path.name for path in (tree.cache / "llama.cpp").iterdir()] == ["lock"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda tree: (tree.source / "build/CMakeCache.txt").unlink(), "Give --build the folder"),
        (lambda tree: tree.write("build/CMakeCache.txt", ""), "is no build of llama.cpp"),
        (lambda tree: tree.write("conversion/base.py", ""), "no converter for DeepSeek V4.1"),
        (lambda tree: tree.write("convert_hf_to_gguf.py", "import absent"), "pip install -r"),
        (lambda tree: tree.configure("OFF"), "-DBUILD_SHARED_LIBS=ON"),
        (lambda tree: None, "--target llama-common"),
        (
            lambda tree: [tree.write(f"build/bin/libllama{x}.so", "") for x in ("", "-common")],
            "was built without DeepSeek V4.1",
        ),
        (lambda tree: tree.cache.touch(), "Set DSV41_CACHE_DIR"),
    ],
)
def test_an_unusable_build_gets_its_cause_and_a_remedy(tree, capsys, change, words):
    change(tree)
    with pytest.raises(SystemExit, match="2"):
        build = tree.build(f"--converter-python={sys.executable}")
        build.gguf(tree.model)
        build.bridge()
    assert words in capsys.readouterr().err.splitlines()[-1]
