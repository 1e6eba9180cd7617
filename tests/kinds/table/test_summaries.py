"""A second line of a header is not learned as a row."""

import pytest

from undiffuse import InputError
from undiffuse.kinds.table.reading import fit_table
from undiffuse.settings import Training


@pytest.mark.parametrize("line", ["Which shop?,Was it open?,,", ",,-,-"])
def test_a_line_of_questions_or_units_under_the_header_is_refused(line, tmp_path):
    rows = [f"{'NS'[n % 2]},{'yes' if n % 3 else 'no'},{n}.5,{n * n}.25" for n in range(60)]
    path = tmp_path / "survey.csv"
    path.write_text("\n".join(["shop,open,a,b", line, *rows]))
    with pytest.raises(InputError, match=r"line 2 .* second header"):
        fit_table(path, Training())
    path.write_text("\n".join(["shop,open,a,b", "East,maybe,2.5,", *rows]))
    assert len(fit_table(path, Training()).rows.arrays) == 61
