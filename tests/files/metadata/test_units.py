"""Two spellings of a unit agree, and two units do not."""

from itertools import combinations, product

from undiffuse.files.metadata.units import differ

SPELLINGS = [
    ["K", "kelvin", "Kelvin", "degK", "degrees Kelvin", "deg_K"],
    ["degC", "°C", "degrees_Celsius", "degree_C", "deg C", "Celsius", "C"],
    ["degF", "fahrenheit"],
    ["m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second", "m s⁻¹"],
    ["ms", "milliseconds"],
    ["kg m-2 s-1", "kg/m2/s", "kg/m^2/s", "kg/(m2 s)", "s-1 kg m-2"],
    ["mm/hr", "mm h-1"],
    ["mm/day", "mm d-1"],
    ["mm", "millimetres"],
    ["0.1 mm"],
    ["hPa", "mbar", "millibars"],
    ["Pa", "pascal"],
    ["%", "percent"],
    ["1", "fraction", "(0 - 1)", "kg/kg", "kg kg-1"],
    ["g/kg"],
    ["1e-3", "0.001"],
    ["1/s", "s-1"],
]


def test_spellings_of_one_unit_agree():
    pairs = [pair for spellings in SPELLINGS for pair in combinations(spellings, 2)]
    assert [pair for pair in pairs if differ(*pair)] == []
    assert not differ("K", None) and not differ("", "K") and not differ("unknown", "K")


def test_other_units_differ():
    pairs = [pair for groups in combinations(SPELLINGS, 2) for pair in product(*groups)]
    assert [pair for pair in pairs if not differ(*pair)] == []
