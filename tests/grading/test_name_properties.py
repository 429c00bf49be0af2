"""Properties that must hold for any class whose students typed their names into their files."""

from hypothesis import given, settings
from hypothesis import strategies as st

from graphclinic.exercises.sheets import find_sheet
from graphclinic.grading.inventory import File
from graphclinic.grading.roster import Person, Roster
from graphclinic.grading.students import find_class
from graphclinic.grading.submission import Submission

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

# Most of these are both a name and a word that people put into a file's name.
TRAPS = "New Work My Old Late Final Done Mine First Try Copia Blatt Week Class Canvas Spring Nan"
GIVEN = st.sampled_from(["Anna", "Nguyen", "Li", "José", "Jose", "Иван"])
OTHERS = st.lists(st.sampled_from(TRAPS.split()) | GIVEN, max_size=2)
NAMES = st.tuples(GIVEN, OTHERS).flatmap(lambda name: st.permutations([name[0], *name[1]]))
LAYOUTS = [
    "Lab{lab}_{name}.ipynb",
    "{name} - {stem}.ipynb",
    "Copy of lab {lab} {name} (1).ipynb",
    "{name}_hw{lab}_v2.ipynb",
    "{name}/{stem}.ipynb",
    "lab{lab}/{name}.ipynb",
]


@st.composite
def classes(draw):
    """Returns each file with the words of its author's name."""
    layout, gap = draw(st.sampled_from(LAYOUTS)), draw(st.sampled_from(" _-"))
    authors = {}
    for name in draw(st.lists(NAMES.map(tuple), min_size=2, max_size=6, unique=True)):
        for number in sorted(draw(st.sets(st.sampled_from([1, 2, 10]), min_size=1))):
            lab = find_sheet(number)
            path = layout.format(lab=number, stem=lab.stem, name=gap.join(name))
            authors[
                File(tuple(path.split("/")), "lab", None, "", Submission((path,), ""), (lab,))
            ] = name
    return authors


@seeded
@given(classes())
def test_each_name_has_one_row_of_its_own_with_all_its_words(authors):
    students = find_class(list(authors), "class").students
    assert len({student.name.casefold() for student in students}) == len(set(authors.values()))
    for student in students:
        name = tuple(student.name.replace("_", " ").replace("-", " ").split())
        assert set(student.files) == {file for file in authors if authors[file] == name}


@seeded
@given(classes())
def test_a_roster_gives_everyone_exactly_their_own_files(authors):
    roster = Roster(tuple(Person(" ".join(name)) for name in dict.fromkeys(authors.values())))
    found = find_class(list(authors), "class", roster)
    owners = {file: tuple(s.name.split()) for s in found.students for file in s.files}
    assert (owners, found.doubts) == (authors, [])
