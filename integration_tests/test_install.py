import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd, **environment):
    command = [sys.executable, *arguments]
    finished = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def home(folder):
    """An empty home, in which TextAttack does not try to download NLTK's data."""
    (folder / ".cache/textattack").mkdir(parents=True)
    (folder / ".cache/textattack/post_install_check_3").touch()
    return {"HOME": str(folder), "NLTK_DATA": ""}


def test_the_recipe_is_listed_without_nltk_data(tmp_path):
    listing = python("-m", "textattack", "list", "attack-recipes", "--plain", cwd=tmp_path, **home(tmp_path))
    assert {"riatig", "textfooler"} <= {line.split()[0] for line in listing.splitlines() if line}


def test_a_group_writable_clone_needs_no_nltk_data(tmp_path):
    shutil.copytree(ROOT / "riatig_plugin", tmp_path / "riatig_plugin")
    for path in tmp_path.rglob("*"):
        path.chmod(0o775)
    program = (
        "import os, nltk, riatig_plugin.language.stopwords as ours\n"
        "os.umask(0o002)\n"
        "ours.provide_stopwords()\n"
        "print(ours.__file__, 'the' in nltk.corpus.stopwords.words('english'))"
    )
    assert (
        python("-c", program, cwd=tmp_path, **home(tmp_path))
        == f"{tmp_path}/riatig_plugin/language/stopwords.py True\n"
    )


def test_nltk_prefers_real_data_and_never_downloads_into_the_package(tmp_path):
    program = (
        "import pathlib, nltk.downloader, riatig_plugin.language.stopwords as ours\n"
        "ours.provide_stopwords()\n"
        "folder = pathlib.Path(nltk.downloader.Downloader().default_download_dir())\n"
        "assert folder != pathlib.Path(nltk.data.path[-1])\n"
        "(pathlib.Path.home() / 'nltk_data/corpora/stopwords').mkdir(parents=True)\n"
        "(pathlib.Path.home() / 'nltk_data/corpora/stopwords/english').write_text('real')\n"
        "print(nltk.corpus.stopwords.words('english'))"
    )
    assert python("-c", program, cwd=tmp_path, **home(tmp_path)).strip() == "['real']"


def test_the_hook_is_light_and_can_be_switched_off(tmp_path):
    program = (
        "import sys, _riatig_hook as hook\n"
        "assert not {'riatig_plugin', 'nltk', 'torch'} & set(sys.modules)\n"
        "print(sum(isinstance(finder, hook.TextAttackFinder) for finder in sys.meta_path))"
    )
    assert python("-c", program, cwd=tmp_path).strip() == "1"
    assert python("-c", program, cwd=tmp_path, RIATIG_APT_HOOK="0").strip() == "0"


def test_the_wheel_owns_the_hook_and_holds_the_data_files(tmp_path):
    def unbuilt(folder, names):
        return shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")(folder, names) if folder == str(ROOT) else ()

    shutil.copytree(ROOT, tmp_path / "source", ignore=unbuilt)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", ".", "source", cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (record,) = (name for name in archive.namelist() if name.endswith("/RECORD"))
        owned = {line.split(",")[0] for line in archive.read(record).decode().splitlines()}
    data = {"riatig_plugin/builtin-cases.csv", "riatig_plugin/language/function-words.txt"}
    data |= {"riatig_plugin/language/taxonomy.tsv", "riatig_plugin/runs/outcomes.py", "apt_plugin/runs/run.py"}
    data |= {
        "plugin_runs/templates/page.html",
        *(path.relative_to(ROOT).as_posix() for path in ROOT.glob("riatig_plugin/indexes/*.safetensors")),
        *(f"{name}_plugin/templates/{page}.html" for name in ("apt", "riatig") for page in ("report", "audit")),
    }
    assert {"riatig_apt.pth", "_riatig_hook.py", *data} <= owned


def test_a_first_import_of_textattack_prints_nothing_that_cannot_be_acted_on(tmp_path):
    program = (
        "import nltk.downloader as d, urllib.error\n"
        "def offline(*_, **__): raise urllib.error.URLError('offline')\n"
        "d.urlopen = offline\n"
        "import textattack"
    )
    environment = os.environ | {"HOME": str(tmp_path), "NLTK_DATA": ""}
    found = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert "Downloading NLTK" in found.stderr and "nltk_data" not in found.stderr and "Warning" not in found.stderr
