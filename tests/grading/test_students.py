"""Whose work is whose. In a list of files, `|` separates them and `*` stands for `.ipynb`."""

import json

import pytest

from graphclinic.errors import ClinicError

pytestmark = pytest.mark.sample  # they take a few seconds in all
MOODLE = "_assignsubmission_file"
WHEN = "_attempt_2026-01-05-10-00-00"

CLEAR = [
    # Typed names keep every word
    ("Lab10_Anna_New*@10|Lab10_Anna_Work*@10|Lab10_My_Nguyen*@10", "Anna_New=1|Anna_Work=1|My_Nguyen=1"),
    ("lab1_Jo Blatt*|lab1_Jo Old*|lab1_Jo Copia*|lab1_Jo Week*|lab1_Jo Canvas*", "Jo Blatt=1|Jo Canvas=1|Jo Copia=1|Jo Old=1|Jo Week=1"),
    ("lab1_Jo Weiß*|lab1_Wei - Wei Li*", "Jo Weiß=1|Wei - Wei Li=1"),
    ("AB1234_lab1_Li*|CD5678_lab1_Li*", "AB1234 Li=1|CD5678 Li=1"),
    ("2026-01 - Anna - lab1*|2026-01 - Bob - lab1*", "2026-01 - Anna=1|2026-01 - Bob=1"),
    ("Another copy of lab1_ada*|lab1_ada - Copy (2)*|lab1_ada_2026-01-05*", "ada=3"),
    ("CS101_lab1_ada*|CS101_lab1_bob*", "ada=1|bob=1"),
    ("cs101-lab1-ada*|cs101-lab1-bob*|cs101-lab2-ada*@2", "ada=2|bob=1"),
    ("CS101_lab1_ada*|CS101_lab2_bob*@2", "ada=1|bob=1"),
    ("ML Lab 1 - Ada S*|ML Lab 1 - Bob S*", "ML Ada S=1|ML Bob S=1"),
    ("ada*|bob*|lab1_helper.py|lab1_plotting.py|lab1_rubric.pdf", "ada=1|bob=1"),
    ("Copy_of_01_slice_gradients_ada*|Kopie von 01_slice_gradients_bob*", "ada=1|bob=1"),
    ("Copia de lab1 ada*|Copie de Copie de lab1 bob*|lab2_ada*@2", "ada=2|bob=1"),
    ("lab1_ada*|lab1_ada (1)*|lab1_ada_v2*", "ada=3"),
    ("lab1_ada*|lab1_ada (1)*|Lab1-Ada-Copy1*|lab1_bob*", "Ada=3|bob=1"),
    ("AdaSmithLab1*|ada_smith_lab2*@2|bob_smith_lab1*", "AdaSmith=2|bob_smith=1"),
    ("student_d_01_slice_gradients*|Student E - 01_slice_gradients (1)*", "Student E=1|student_d=1"),
    ("Lab1-student.f*|colab1*", "colab1=1|student.f=1"),
    ("student_1*|student_2*|student_12*|student1_1*", "student1_1=1|student_1=1|student_12=1|student_2=1"),
    ("jsmith1_lab1*|jsmith2_lab1*|abc123_lab1*|abc124_lab1*", "abc123=1|abc124=1|jsmith1=1|jsmith2=1"),
    ("20210315_lab1*|20210316_lab1*|20210316_lab2*@2", "20210315=1|20210316=2"),
    ("张三lab1*|张三_lab2 的副本*@2|李四_lab1*|Иван Петров lab1*", "Иван Петров=1|张三=2|李四=1"),
    ("राम_lab1*|रमा_lab1*", "रमा=1|राम=1"),
    ("lab1_Zoe\u0308*|lab2_Zoë*@2", "Zoë=2"),
    ("cs101_2026_12345_ada*|cs101_2026_12346_bob*", "2026_12345_ada=1|2026_12346_bob=1"),
    ("ada_lab1*|bob_lab1*|helper.py|README.txt|data/x.csv|lab1.pdf", "ada=1|bob=1"),
    ("ada_lab1*|ada_lab1.pdf|bob_lab1.pdf", "ada=2|bob=1"),
    # Lab 0 is a lab, and the everyday words of its title are not
    ("lab0_ada*@0|Copy of 00_how_tensorflow_runs_your_code_bob*@0|lab1_ada*", "ada=2|bob=1"),
    ("lab1_ada_code*|lab1_Tom Runs*|lab1_Mai Your*", "ada_code=1|Mai Your=1|Tom Runs=1"),
    ("ada*|bob*|Ada's code.pdf|tensorflow_cheatsheet.pdf", "ada=1|bob=1"),
    ("lab1_ada*|lab10_ada*@10|Lab 12 bob*@12|13_postcode_capstone_bob*@13|lab11_Nan*@11", "ada=2|bob=2|Nan=1"),
    # Google Classroom and Forms
    ("Lab 1-20260105T100000Z-001.zip/Lab 1/Ada Smith - 01_slice_gradients*", "Ada Smith=1"),
    # Folders
    ("ada/x*|bob/deep/lab*|bob/helper.py|__MACOSX/ada/._x*|.DS_Store", "ada=1|bob=2"),
    ("download/ada/lab*|download/bob/lab*", "ada=1|bob=1"),
    ("Spring/ada/lab*|Spring/bob/lab*", "ada=1|bob=1"),
    ("Spring/lab1_ada*|Spring/lab1_bob*|Spring/lab2_cy*@2", "ada=1|bob=1|cy=1"),
    ("lab1/ada*|lab1/bob*|lab2/ada*@2|lab2/bob/x*@2", "ada=2|bob=2"),
    ("CS101 Lab 1/ada*|CS101 Lab 1/bob*|CS101 Lab 2/ada*@2", "ada=2|bob=1"),
    ("Section A/ada*|Section A/bob*|Section B/cy*", "ada=1|bob=1|cy=1"),
    ("ada/lab1*|ada/lab1 (1)*|ada/lab1_final*|ada/triplets*|ada/crops*@2|bob/lab1*", "ada=5|bob=1"),
    ("ada/lab_10_2026_final*|bob/lab_10_2026_final*", "ada=1|bob=1"),
    ("ada/nn_10_2026_x*|bob/nn_10_2026_x*", "ada=1|bob=1"),
    ("ada.zip/ada/lab1*|bob.zip/lab1*|solved/lab1*", "ada=1|bob=1|solved=1"),
    ("submitted/ada/01_slice_gradients/01_slice_gradients*", "ada=1"),
    ("a/workspace/labs/x*|a/workspace/solutions/x*|a/workspace/backups/x*|b/solutions/x*", "a=1|b=1"),
    # One student's folder
    ("01_slice_gradients*|02_static_shapes*@2|helper.py", "Root=3"),
    ("labs/01_slice_gradients*|solutions/01_slice_gradients*|notebooks/contents*", "Root=1"),
    ("ada/01_slice_gradients*|ada/02_static_shapes*@2", "ada=2"),
    # Canvas
    ("smithada_41_901_lab*|smithada_LATE_41_977_lab-1*|smithada_41_902_helper.py", "smithada=3"),
    ("lee_11_901_a*|lee_11_902_b*|lee_12_903_a*", "lee (11)=2|lee (12)=1"),
    ("one/lee_11_901_a*|two/lee_12_903_a*@2", "lee (11)=1|lee (12)=1"),
    ("one.zip/smithada_41_901_a*|two.zip/jonesada_41_999_a*@2", "smithada=2"),
    ("müllerjörg_7_31_x*|王伟_LATE_8_32_x*|ohara_9_link.html", "müllerjörg=1|ohara=1|王伟=1"),
    ("anon_aB3dE_123_x*|anon_aB3dE_124_h.py|LATE_anon_12345_125_x*", "anon_12345=1|anon_aB3dE=2"),
    ("smithada_41_901_work.zip/labs/x*|smithada41_question_5_903_x*@2", "smithada=2"),
    # Moodle
    (f"first_student_1234{MOODLE}_lab*|Student Å_1235{MOODLE}/x*", "first_student=1|Student Å=1"),
    (f"one/Ada S_1{MOODLE}/x*|one/Bo_2{MOODLE}/x*|two/Ada S_7{MOODLE}_/x*@2", "Ada S=2|Bo=1"),
    (f"Li Wei_1{MOODLE}/x*|Li Wei_2{MOODLE}/x*", "Li Wei (1)=1|Li Wei (2)=1"),
    (f"Ada_1{MOODLE}/x*|Ada_1_assignsubmission_onlinetext/onlinetext.html", "Ada=2"),
    (f"Participant_1{MOODLE}/x*|Participant_2{MOODLE}/x*", "Participant (1)=1|Participant (2)=1"),
    # Blackboard and Brightspace
    (f"Lab 1_ada_smith{WHEN}_my_lab*|Lab 1_bob_smith{WHEN}_x*|Lab 1_bob_smith{WHEN}.txt", "ada_smith=1|bob_smith=2"),
    (f"Lab_1_ada_smith{WHEN}_x*|Lab_1_ada_jones{WHEN}_x*|Lab_2_ada_jones{WHEN}_x*@2", "ada_jones=2|ada_smith=1"),
    (f"Lab 1_a_unit_x{WHEN}_x*|Lab 1_b_unit_x{WHEN}_x*", "a_unit_x=1|b_unit_x=1"),
    (f"Lab 1_li_a{WHEN}_x*|Lab 1_li_b{WHEN}_x*|Lab 1_li_c{WHEN}_x*", "li_a=1|li_b=1|li_c=1"),
    ("4411-902 - Student B - Jan 5, 2026 1000 AM - lab*|4411-903 - Student B - Jan 9, 2026 1000 AM/x*@2|index.html", "Student B=2"),
]  # fmt: skip

OPEN = [
    ("Lab10_Anna_New*@10|Lab11_Anna_Work*@11", 2),
    ("lab1_ada*|lab1_ada_FINAL*", 2),
    ("my_lab1*|my_lab2*@2|lab1_bob*", 3),
    ("lab1_final*|lab2_final*@2|lab1_bob*", 3),
    ("lab1_ada_smith*|Smith, Ada - lab 2*@2", 2),
    ("lab1_li_na*|lab2_lina*@2", 2),
    ("lab1_Weiß*|lab2_Weiss*@2", 2),
    ("CS101_ada_lab1*|CS101_bob_lab1*|lab2_ada*@2", 3),
    ("lab1_ada - Ada Smith*|Copy of 02_static_shapes - Ada Smith*@2", 2),
    ("Li (1)/lab1*|Li (2)/lab1*", 2),
    ("Anna New/lab1*|Anna Work/lab2*@2", 2),
    ("Monday/ada*|Monday/bob*|Friday/ada*@2|Friday/bob*@2", 4),
    ("Monday/lab1_ada*|Monday/lab2_bob*@2|cy/lab1*", 3),
    (f"Ada_1{MOODLE}/x*|Bo_2{MOODLE}/x*|Ada_7{MOODLE}/x*@2|Bo_8{MOODLE}/x*@2", 4),
    (f"Lab1_Triplets_bob{WHEN}_x*|Lab 2 - Crops_bob{WHEN}_x*@2", 2),
    ("01_slice_gradients*|01_slice_gradients (1)*|Copy of 01_slice_gradients*", 3),
    ("lab1_ada*|Untitled3*", 2),
    ("main*|main (1)*|ada*", 3),
    ("Spring/lab1_ada*|Spring/lab2_bob*@2", 2),
    ("Monday/ada/lab1*|Monday/bob/lab1*|cy/lab1*", 3),
    ("Monday/ada*|Monday/bob*@2|Friday/cy*|Friday/di*", 4),
    ("ada/lab1_triplets*|ada/lab2_crops*@2|bob/lab1_triplets*|bob/lab2_crops*@2", 4),
    (f"one_two_bob{WHEN}_x*|other_bob{WHEN}_x*@2", 2),
    ("lab1/Untitled*|lab2/Untitled*@2", 2),
    ("CS101_lab1*|CS101_lab1 (1)*", 2),
    ("Deep Nets*|Deep Nets (1)*|Deep Nets (2)*|Deep Nets (3)*|ada*", 5),
    ("student (1)*|student (2)*", 2),
    ("lab1_ada*|lab2_ada_smith*@2", 2),
    ("lab1_ada*|lab1_ada_2*|lab1_bob*", 3),
    ("lab1_ada*|lab1_ada2*", 2),
    ("ada1*|ada2*@2", 2),
    ("lab1_José*|lab2_Jose*@2", 2),
    ("lab1_li_wei*|lab1_wei_li*", 2),
    ("lab1_li_na*|lab1_lina*", 2),
    ("lab1_ada_smith*|lab2_asmith*@2", 2),
    ("lab1_ada_smith*|lab2_ada_smtih*@2", 2),
    ("ada_lab1_triplets*|ada_lab2_crop*@2", 2),
    ("Section A/ada*|Section A/bob*|Section B/ada*", 3),
    ("Monday/ada*|Monday/bob*|Friday/cy*|Friday/di*", 4),
    ("ada_smith/lab1*|Ada Smith/lab1*", 2),
    ("smithada_41_901_x*|lab2_ada_smith*@2", 2),
    ("one/anon_aB3dE_123_x*|two/anon_zZ9yY_456_x*@2", 2),
    (f"one/Li_1{MOODLE}/x*|one/Li_2{MOODLE}/x*|two/Li_7{MOODLE}/x*@2", 3),
    (f"one/Participant_1{MOODLE}/x*|two/Participant_7{MOODLE}/x*@2", 2),
    (f"Li_1{MOODLE}/x*|Li_2{MOODLE}/x*@2|Bo_3{MOODLE}/x*|Cy_4{MOODLE}/x*", 4),
]


def files(text):
    return text.replace("*", ".ipynb").split("|")


def counts(found):
    return "|".join(f"{student.name}={len(student.files)}" for student in found.students)


@pytest.mark.parametrize("names, students", CLEAR)
def test_clear_names_raise_no_doubt(names, students, find):
    found = find(*files(names))
    assert (counts(found), found.doubts) == (students, [])


@pytest.mark.parametrize("names, rows", OPEN)
def test_open_names_stay_apart_and_are_reported(names, rows, find):
    found = find(*files(names))
    assert len({student.name.casefold() for student in found.students}) == rows, counts(found)
    assert found.doubts, counts(found)


def test_a_blackboard_receipt_settles_the_username(find, hand_in):
    receipt = hand_in() / f"Big_Thing_a_s{WHEN}.txt"
    receipt.write_text("Name: Ada Smith (a_s)\nAssignment: Big_Thing\n")
    assert counts(find(f"Big_Thing_a_s{WHEN}_x.ipynb")) == "a_s=2"
    assert counts(find(roster="name\nAda Smith")) == "Ada Smith=2"


@pytest.mark.parametrize("second_lab", [1, 2])
def test_colab_accounts_show_two_people_under_one_name(second_lab, find, hand_in, notebook):
    for name, author, lab in [("lab1_kim", "Kim Lee", 1), ("lab1_kim_v2", "Kim Park", second_lab)]:
        content = json.loads(notebook(lab))
        content["cells"][0]["metadata"] = {"executionInfo": {"user": {"displayName": author}}}
        (hand_in() / f"{name}.ipynb").write_text(json.dumps(content))
    found = find()
    assert counts(found) == "lab1_kim=1|lab1_kim_v2=1"
    assert "Kim Lee ran it" in found.doubts[0] and "Kim Park ran it" in found.doubts[1]


CANVAS = """Student,ID,SIS User ID,SIS Login ID,Section,Lab 1 (77)
    Points Possible,,,,,4.00
"Lee, Kim",11,s11,klee,A,
"Lee, Kim",12,s12,klee2,A,
"Smith, Ada",41,s41,asmith,B,
"Student, Test",99,,0a1b,A and B,
"""
PLAIN = "name,username\nAda Smith,asmith\nJosé Núñez,jn1\nAda Jones,aj\n"


@pytest.mark.parametrize(
    "roster, names, students, doubts",
    [
        (CANVAS, "leekim_12_901_x*|lab2_ada_smith*@2|smithada_41_902_x*", "Lee, Kim (11)=0|Lee, Kim (12)=1|Smith, Ada=2", 0),
        (CANVAS, "smithada_42_901_x*", "Lee, Kim (11)=0|Lee, Kim (12)=0|Smith, Ada=0|smithada=1", 1),
        (PLAIN, "lab1_Jose*|nunez_jose_lab2*@2|asmith/x*|smithada_4_90_x*@2", "Ada Jones=0|Ada Smith=2|José Núñez=2", 0),
        (PLAIN, "lab1_ada*", "ada=1|Ada Jones=0|Ada Smith=0|José Núñez=0", 1),
        (PLAIN, "Monday/asmith*|Monday/aj*|Friday/jn1*", "Ada Jones=1|Ada Smith=1|José Núñez=1", 0),
        (PLAIN, "Smith/lab1_aj*|Smith/lab1_jn1*", "Ada Jones=1|Ada Smith=0|José Núñez=1", 0),
        (PLAIN, "Smith/lab1_jones*", "Ada Jones=0|Ada Smith=1|José Núñez=0", 0),
        (PLAIN, "CS101_lab1_ada_smith_final*|Smith, Ada - lab2_ada*@2", "Ada Jones=0|Ada Smith=2|José Núñez=0", 0),
        (PLAIN, "lab1_ada_smith_lee*", "Ada Jones=0|Ada Smith=0|ada_smith_lee=1|José Núñez=0", 1),
        (PLAIN, "lab1_ada_main*", "Ada Jones=0|Ada Smith=0|ada_main=1|José Núñez=0", 1),
        (PLAIN, "asmith/lab1_triplets*|asmith/lab2_crops*@2|aj/good*|aj/bad*", "Ada Jones=2|Ada Smith=2|José Núñez=0", 0),
        ("name\nAnna New\nAnna Work", "Lab1_Anna_New*|Lab1_Anna_Work*", "Anna New=1|Anna Work=1", 0),
        ("name\nAnna New", "Lab1_Anna_New*|Lab1_Anna_Work*", "Anna New=1|Anna_Work=1", 1),
        ("name\nMy Nguyen\nBo Nguyen", "Lab1_My_Nguyen*|my_lab2*@2", "Bo Nguyen=0|my=1|My Nguyen=1", 1),
        ("name\nAda Final\nAda Smith", "lab1_ada_final*", "Ada Final=1|Ada Smith=0", 0),
        ("name,id\nAda,1001\nBob,2026", "lab1_ada_2026*|lab2_ada_1001*@2", "Ada=1|ada_2026=1|Bob=0", 1),
        ("name,id\nLi,1001\nLi,1002", "lab1_li_1002*", "Li (1001)=0|Li (1002)=1", 0),
        ("name\nAda\nBo", f"Ada_1{MOODLE}/x*|Bo_2{MOODLE}/x*|Ada_7{MOODLE}/x*@2", "Ada=2|Bo=1", 0),
        ("name\nKim Lee", "leekim_11_901_x*|leekim_12_902_x*", "Kim Lee=0|leekim (11)=1|leekim (12)=1", 1),
        ("name\nAda Smith", "lab1_ada*|lab1_bob_smith*", "Ada Smith=1|bob_smith=1", 1),
        ("name,files\nAda,Untitled.ipynb;x/y\nBob,Untitled (1).ipynb", "Untitled*|Untitled (1)*|x/y/z*@2", "Ada=2|Bob=1", 0),
        ("name,files\nAda,\nBob,ada/mix.ipynb", "ada/lab1*|ada/mix*", "Ada=1|Bob=1", 0),
        ("Identifier,Full name\nParticipant 1,Li\nParticipant 2,Li", f"Li_2{MOODLE}/x*", "Li (1)=0|Li (2)=1", 0),
    ],
)  # fmt: skip
def test_a_roster_settles_what_it_can(roster, names, students, doubts, find):
    found = find(*files(names), roster=roster)
    assert (counts(found), len(found.doubts)) == (students, doubts), found.doubts


@pytest.mark.parametrize(
    "roster, cause",
    [("name,files\nAda,y.ipynb", "not handed in"), ("name,files\nAda,x\nBob,x", "to both")],
)
def test_a_roster_that_contradicts_the_files_is_refused(roster, cause, find):
    with pytest.raises(ClinicError, match=cause):
        find("x/lab.ipynb", roster=roster)
