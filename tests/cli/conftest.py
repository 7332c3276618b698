import warnings
from typing import NamedTuple

import pandas as pd
import pytest

from certify._cli import main
from tests.report.tables import noisy_square


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def words(self):
        """Standard output with its lines joined."""
        return " ".join(self.out.split())


@pytest.fixture
def certify(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds train.csv and test.csv."""
    monkeypatch.chdir(tmp_path)
    for name, seed, offset in (("train.csv", 0, 0), ("test.csv", 1, 0.5)):
        X, y, truth = noisy_square(seed=seed)
        table = pd.DataFrame(X + offset, columns=["p", "q"]).assign(kind=truth if seed else y, note="x")
        table.assign(key=[f"r{row}" for row in range(len(X))]).to_csv(name, index=False)

    def run(line):
        with warnings.catch_warnings(), pytest.raises(SystemExit) as exit:
            warnings.simplefilter("always")
            main(line.replace("TABLE", "train.csv --label kind --id key --ignore note").split())
        result = Run(exit.value.code or 0, *capsys.readouterr())
        assert "Traceback" not in result.err
        return result

    return run
