import subprocess
import sys

CODE = """
import pkgutil, multiverse_jax as mv
modules = {module.name for module in pkgutil.iter_modules(mv.evaluation.__path__)}
assert modules == set(dir(mv.evaluation)), modules
assert mv.evaluation.pairs.draw_pairs
"""


def test_its_modules_need_no_import_of_their_own():
    subprocess.run([sys.executable, "-c", CODE], check=True)
