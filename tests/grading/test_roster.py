import pytest

from graphclinic.errors import ClinicError
from graphclinic.grading.roster import read_roster


def read(tmp_path, content):
    (tmp_path / "r.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_roster(tmp_path / "r.csv").people


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "name,id\nZoë Núñez,1234\nBob,7\n",
        'sep=;\r\nStudents;\r\n;\r\n Full Name ;ID\r\n"Zoë\u00a0Núñez";1.234\r\n\r\nBob;7,0\r\nTotal;\r\n',
        "ID\tFirst name\tLast name\r1234\tZoë\tNúñez\r'7\tBob\r",
        'Name,Vorname,ID\nNúñez,Zoë,="1234"\nName,Vorname,ID\nBob,,7\nBob,,7\n',
    ],
)
def test_reads_what_spreadsheets_save(text, encoding, tmp_path):
    people = read(tmp_path, text.encode(encoding))
    assert [(p.name, p.id) for p in people] == [("Zoë Núñez", "1234"), ("Bob", "7")]


def test_reads_big_endian_utf_16(tmp_path):
    (person,) = read(tmp_path, "\ufeffname\nZoë Núñez\n".encode("utf-16-be"))
    assert person.name == "Zoë Núñez"


@pytest.mark.parametrize(
    "name, encoding",
    [
        ("Иван Петров", "cp1251"),
        ("Łukasz Wałęsa", "cp1250"),
        ("王伟", "gbk"),
        ("José", "mac_roman"),
    ],
)
def test_a_name_in_another_code_page_is_refused(name, encoding, tmp_path):
    with pytest.raises(ClinicError, match="line 2 is neither Unicode.*CSV UTF-8"):
        read(tmp_path, f"name,id\n{name},1\n".encode(encoding))


@pytest.mark.parametrize(
    "name", ["Þórður Määttä", "Seán O’Néill", "Conceição Šimon-Groß", "ÉLODIE"]
)
def test_names_whose_code_page_was_assumed_are_listed(name, tmp_path):
    path = tmp_path / "r.csv"
    path.write_text(f"name\nBob\n{name}\n", encoding="cp1252")
    assert read_roster(path).warning.endswith(f"wrong: {name}")
    path.write_text(f"name\nBob\n{name}\n", encoding="utf-8")
    assert not read_roster(path).warning


def test_reads_a_moodle_worksheet_in_another_language(tmp_path):
    (person,) = read(
        tmp_path, 'ID,"Vollständiger Name",E-Mail-Adresse\nTeilnehmer/in31,王伟,w@x.test'
    )
    assert (person.name, person.participant, person.email) == ("王伟", "31", "w@x.test")


@pytest.mark.parametrize(
    "content, cause",
    [
        ("Ada\nBob\n", "no row of headings"),
        ("", "no row of headings"),
        ("name\n", "lists nobody"),
        (b"PK\3\4abc", "CSV UTF-8"),
        ("name,id\nSmith, Ada,1\n", "line 2 has more cells"),
        ("name,id\nAda,1\nBob,1\n", "line 3: Bob has 1, and so has Ada"),
        ("name,id\nAda,1.2E+11\n", "rounded the id"),
        ('name,id\n"Ada,1\nBob,2\n', "quot"),
    ],
)
def test_a_bad_roster_is_refused_with_its_cause(content, cause, tmp_path):
    with pytest.raises(ClinicError, match=cause):
        read(tmp_path, content)
