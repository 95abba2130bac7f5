"""`correct:LABEL`: gold answers as data sets publish them, against answers as models write them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from psc_core import PscError
from psc_maps.outcomes.grading import grader, math_process
from psc_maps.outcomes.grading.grader import Grader, check_gold

TRIVIA = {"value": "David Seville", "aliases": ["Ross Bagdasarian"], "type": "WikipediaEntity"}
SQUAD = {"text": ["Denver Broncos", "the Broncos"], "answer_start": [177, 180]}

# Each case is a response, a gold answer that it matches, and one that it does not.
NUMBERS = [
    ("It is .5", 0.5, 5),
    ("Done.5", 5, 0.5),
    ("A loss: -$5.", -5, 5),
    ("The root is \u221217.", "-17", 17),
    ("所以方程的根是-17。", -17, 17),
    ("答案是\uff14\uff12\uff0c共3步。", 42, 3),
    (r"\boxed{1,\!234}", "1,234", 234),
    (r"It covers 1\,234 cm^2", 1234.0, 2),
    ("It covers 12 m².", 12, 2),
    ("0.0000001", 1e-7, 2e-7),
    ("So 12345678901234567891.", "12345678901234567891", "12345678901234567890"),
    ("Il reste 3,5 litres.", 3.5, 5),
    ("The share is 3/4.", 0.75, 4),
    ("It takes 2 1/2 hours.", 2.5, 0.5),
    ("It takes 2½ hours.", 2.5, 2),
    (r"The share is $\frac{3}{5}$.", 0.6, 5),
    (r"The share is \frac{3}{5} of it.", "3/5", 5),
    ("That is 25% of them.", 25, 2.5),
    ("That is 25% of them.", 0.25, "0.25%"),
    ("They raised $1.2 million.", 1200000, 12),
    ("That is 3 x 10^5 cells.", 300000, 5),
    ("There are 2^10 ways.", 1024, 10),
    ("She pays $5 and he pays $6.", 6, 5),
    ("She pays $5+$6=$11.", "$11", 6),
    ("To find the answer, take 3 from 10. That leaves 7.", 7, 3),
    ("So 5535 is the product of 123 \u00d7 45.", 5535, 45),
    (r"So 5 is the value of $x$.", 5, 0),
    ("We get\n\\[\n\\begin{aligned} x &= 2 + 3 \\\\ &= 5 \\end{aligned}\n\\]", 5, 3),
    (r"It is $\frac{1}{3} \approx 0.33$.", "1/3", 3),
    ("She sold **72** clips in 2 months.", 72, 2),
    ("He walks 3 * 30 = 90 miles in 30 days.", 90, 30),
    ("He has 3 * 30 = 90, so half of it is 45.", 45, 90),
    ("There are 21 terms in $(x+y)^{20}$.", 21, 20),
    ("So we get $.25$.", 0.25, 25),
    ("It is 4, not 5.", 4, 5),
    ("It is minus 5.", -5, 5),
    ("The answer is 5!", 5, 120),
    (r"\boxed{5!}", 120, 5),
    ("There are five of them, as one can see.", 5, 1),
    ("It is 1,00,000.", 100000, 0),
    ("Es sind 1.000,50 Euro.", 1000.5, 50),
    ("It is 42.\n\nConfidence: 90%", 42, 90),
    ('{"answer": 42, "tries": 3}', 42, 3),
    (r"$\boxed{\textbf{(B)}\ 12}$", 12, 2),
    ("**Step 2:** that leaves 9.", 9, 2),
    (r"He sells $\boxed{46}$ loaves in 3 days.", 46, 3),
    (r"\boxed{46 \text{ loaves}}", "46 loaves", 4),
    (r"First \boxed{5}. No, I erred, so \boxed{7}.", 7, 5),
    (r"First \boxed{5}. No, I erred. The final answer is 7.", 7, 5),
    ("\\boxed{5}\n\nThe answer is the same in all 3 cases.", 5, 3),
    ("#### 46\n\nI went over it 2 times.", 46, 2),
    ("#### 1. Add them\n\nThat makes 9.", 9, 1),
    ("<answer>12</answer> after 3 tries", 12, 3),
    ("The answer is 46 loaves in 3 days. I checked 2 times.", 46, 3),
    ("**Final Answer:**\n\n18 dollars for 9 eggs", 18, 9),
    ("The answer is 3 + 4 = 7.", 7, 3),
    ("The answer is five.", 5, 4),
    ("The answer is twenty-five.", 25, 20),
    ("There are two hundred and six bones.", 206, 6),
    ("It is one thousand two hundred.", 1200, 200),
    ("<|begin_of_box|>42<|end_of_box|> in 3 steps", 42, 3),
    ("\\boxed{12}\n\nIf it meant diameters, the answer would be 24.", 12, 24),
    ("If she buys 3, the answer would be 24 for 2 days.", 24, 2),
    (r"\boxed{025}", "25", 250),
    (
        "There are 1072.",
        "2 * 536 = <<2*536=1072>>1,072 in all.\n#### 1,072",
        "1072 - 1\n#### 1,071",
    ),
]
FORMULAS = [
    (r"\boxed{0.5}", r"\dfrac12", r"\frac{1}{3}"),
    (r"So $x = \frac{\sqrt{2}}{2}$.", r"$\frac{1}{\sqrt2}$", r"\sqrt{2}"),
    ("Its side is 2√3.", r"\sqrt{12}", 3),
    ("The area is 9π.", r"9\pi", 9),
    ("So the product is x^2 + 2x + 1.", "(x+1)^2", "x^2+1"),
    ("So the point is (1, 2).", r"\left( 1, 2 \right)", "(2,1)"),
    (r"\boxed{[1, 2]}", "[1,2]", "[1,2)"),
    (r"$\boxed{3}$ and $\boxed{-2}$", "-2, 3", "-2"),
    ("So x = 3 or x = -2.", "-2,3", "-2"),
    (r"\boxed{2,1}", "1,2", "1,3"),
    (r"\boxed{3, 1}", r"1 \text{ and } 3", "1 and 2"),
    (r"\boxed{52_{8}}", "52_8", "52_9"),
    (r"\boxed{4210_{\text{five}}}", "4210_{5}", "4210_7"),
    (r"\boxed{52}", "52_8", "53_8"),
    (r"\boxed{2^{-99}}", r"\frac{1}{2^{99}}", r"\frac{1}{2^{98}}"),
    (r"\boxed{6.6 \times 10^{-34}}", 6.6e-34, r"1.6 \times 10^{-19}"),
    (r"\boxed{12 \text{ N}}", 12, "12N"),
    ("The answer is 12 kJ.", 12, 2),
    (r"\boxed{12^\circ\text{C}}", 12, 2),
    (r"\boxed{12\pi \text{ cm}^2}", r"12\pi", r"12\pi h"),
    (r"\boxed{\frac12\,\mathrm{m/s^2}}", "1/2", "1/4"),
    (r"\boxed{2\sqrt{2} cm}", r"\sqrt8", 2),
    (r"\boxed{\frac{1}{2}t}", "t/2", "1/2"),
    (r"\boxed{2\mathrm{i}}", "2i", 2),
    (r"\boxed{2 \text{ million}}", 2000000, 2000),
    (r"\boxed{\frac{20,000}{\pi}}", r"\frac{20000}{\pi}", 20000),
    (r"\boxed{\sin\pi}", 0, 1e-9),
    (r"\boxed{52 \text{ (base 8)}}", "52_8", "53_8"),
    (r"\boxed{2s + x}", "x+2s", "x+2"),
    (r"\boxed{3}", r"3 \text{ m}", "3t"),
    (r"\boxed{4ba \text{ cm}^2}", "4ab", "4a"),
    (r"\boxed{\sqrt{8} \text{ cm}}", r"2\sqrt2 \text{ cm}", r"\sqrt2 \text{ cm}"),
    (r"\boxed{1.1\overline{6}}", r"\frac76", 1.16),
    (r"\boxed{\frac{100}{3}}", r"33\frac{1}{3}\%", r"33\%"),
    (r"\boxed{240,120}", "120, 240", "120, 241"),
    (r"\boxed{12}", r"12^{\text{th}} \text{ grade}", r"11^{\text{th}} \text{ grade}"),
    (r"\boxed{\varnothing}", r"\emptyset", 0),
    (
        r"\boxed{\begin{pmatrix} \frac13 \\[6pt] 2 \end{pmatrix}}",
        r"\begin{pmatrix} 1/3 \\ 2 \end{pmatrix}",
        r"\begin{pmatrix} 1/3 \\ 6 \end{pmatrix}",
    ),
    (r"\boxed{90\degree}", r"90^\circ", 9),
    (r"\boxed{90}", r"90^\circ", r"45^\circ"),
    (r"\boxed{-5i + 6}", "6 - 5i", 6),
    (r"\boxed{x \le 3}", r"(-\infty, 3]", r"(-\infty, 3)"),
    (
        r"\boxed{\begin{pmatrix} 0.5 \\ 2 \end{pmatrix}}",
        r"\begin{pmatrix} 1/2 \\ 2 \end{pmatrix}",
        r"\begin{pmatrix} 2 \\ 1/2 \end{pmatrix}",
    ),
    ("It is 0.6.", "Of 5 balls 3 are red.\nSo it is $\\boxed{\\frac35}$, as $3<5$.", r"\boxed 5"),
]
WORDS = [
    ("B", "(B)", "A"),
    ("A good question. The answer is (c), since A fails.", "C", "A"),
    ("**Answer:** D. A gas", "d", "A"),
    ("B) Paris", "B.", "C"),
    ("It is B, not A.", "Option B", "A"),
    ("A. Lyon\nB. Paris\nC. Nice\n\nI think B is correct, and C is far off.", "B)", "A"),
    ("The answer is A because it floats.", r"\text{(A)}", "B"),
    ("The answer is I think C.", "C", "I"),
    (r"\boxed{\text{E}}", "(E) none of these", "D"),
    ("Yes, there is no doubt.", True, False),
    ("There is no doubt that it is true.", "Yes", "no"),
    ("That is not true.", "FALSE", "true"),
    ("Yes or no? The answer is no.", "no", "yes"),
    ("It was GABRIEL GARCIA MARQUEZ.", "Gabriel García Márquez", "Mario Vargas Llosa"),
    ("He was a Parisian from Lyon.", "Lyon", "Paris"),
    ("It is Lyon, not Paris.", "lyon", "Paris"),
    ("Paris comes to mind. The answer is Lyon.", "Lyon", "Paris"),
    (r"\boxed{even}. Note that the answer is odd in no case at all.", "even", "odd"),
    ("Option A is wrong. So C.", "C", "A"),
    ("Paris", "(B) Paris", "(A) Lyon"),
    ("Beatles, I think.", "The Beatles", "The Who"),
    ("Tell us of the U.K.", "UK", "US"),
    ("It is C++.", "C++", "C#"),
    ("It was C. S. Lewis.", "C. S. Lewis", "C. P. Snow"),
    ("首都是北京。", "北京", "南京"),
    ("The answer is vitamin A, which is option C.", "C", "A"),
    ("Answer: B\n\nThe answer would be C if it were cold.", "B", "C"),
    ("I'd say C. A is tempting, though.", "C", "A"),
    ("No it does not.", False, True),
    ("That isn't true.", False, True),
    ("By the passage, no. It is true that they look alike.", False, True),
    ("The answer is vitamin C.", "Vitamin C", "Vitamin A"),
    ("It isn't Paris, it's Lyon.", "Lyon", "Paris"),
    ("The answer is Mt. Everest, or Sagarmatha.", "Everest", "K2"),
    ("The answer is J.K. Rowling.", "J. K. Rowling", "J. R. R. Tolkien"),
    ("It is at 5 p.m.", "5 pm", "5 am"),
    (r"\boxed{4:30\text{ PM}}", r"4:30 \text{ p.m.}", r"4:30 \text{ a.m.}"),
    ("They won 3\u20131.", "3-1", "4-2"),
    ("In the 19th century, in 1850.", "19th century", "18th century"),
    ("Sodium is Na.", "Na", "K"),
    (r"So \boxed{\text{Evelyn}} wins, and Carla loses.", r"\text{Evelyn}", r"\text{Carla}"),
    ("It was on 2024-01-02.", "2024-01-02", "2024-02-01"),
    ("It was Bob Russell.", ["Bobby Scott", "Bob Russell"], ["Bobby Scott"]),
    ("In 1969, with Apollo 11.", ["1969"], ["1968"]),
    ("5 less 2 is 3.", [3, 3.0], ["5"]),
    ("Ross Bagdasarian did.", TRIVIA, SQUAD),
    ("The Broncos won 177 times.", json.dumps(SQUAD), json.dumps(TRIVIA)),
    ("It was Bob.", [{"text": "Bob", "answer_start": 3}], '["Ann", "Eve"]'),
    ("It was Bob.", "['Ann' 'Bob'\n \"O'Neil\"]", "['Ann', 'Eve']"),
    ("It was Bob.", "{'text': array(['Ann', 'Bob'], dtype=object)}", "{'text': ['Ann']}"),
]


@pytest.mark.parametrize(("response", "right", "wrong"), NUMBERS + FORMULAS + WORDS)
def test_a_response_matches_its_gold_answer_and_no_other(response, right, wrong):
    assert Grader().grade(right, response) is True
    assert Grader().grade(wrong, response) is False


@pytest.mark.parametrize(
    ("response", "gold"),
    [
        ("", 0),
        ("None at all", 0),
        ("The answer is 5 or 6.", 5),
        ("It may be 5 or 6.", 6),
        (r"\boxed{5 \text{ or } 6}", 5),
        (r"\boxed{2xy}", 2),
        (r"\boxed{x >= 5}", 5),
        (r"\boxed{2 \pi}", 2),
        (r"I cannot work out $123 \times 45$.", 5535),
        ("The answer is A or B.", "A"),
        ("The answer is greater than 5.", 5),
        (r"\boxed{\text{not } 204}", 204),
        (r"\boxed{\text{even or odd}}", r"\text{even}"),
        ("The answer is Paris or Lyon.", "Lyon"),
        ("Yes and no.", "yes"),
        ("A cat would know.", "A"),
        ("No one knows.", "no"),
    ],
)
def test_a_hedge_or_a_missing_answer_is_wrong(response, gold):
    assert Grader().grade(gold, response) is False


@pytest.mark.parametrize("gold", [None, " ", "NA", "n/a", float("nan"), [], "[]", {"text": []}])
def test_a_missing_gold_answer_gives_no_grade(gold):
    assert Grader().grade(gold, "It is 4.") is None


@pytest.mark.parametrize(
    "noise", ["\\boxed{", "$", "\\(", "\\[", "1,", "9", "answer is ", "{", " "]
)
@pytest.mark.parametrize("gold", [7, "B", "yes", "Paris"])
def test_an_answer_after_a_long_loop_is_found(noise, gold):
    assert Grader().grade(gold, noise * 5000 + f"\n\nThe answer is {gold}.") is True


def test_a_comparison_that_never_ends_is_given_up_in_any_thread_and_quietly(monkeypatch, capfd):
    grading = Grader()
    assert grading.grade("1/2", r"\boxed{0.5}") is True
    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(math_process, "TIME_LIMIT", 0.5)
            assert pool.submit(grading.grade, "1/2", r"\boxed{9^{9^{9^9}}}").result() is None
        assert pool.submit(grading.grade, "1/2", r"\boxed{2/4}").result() is True
    assert "could not grade 1 of the responses" in grading.remarks()[0]
    assert capfd.readouterr() == ("", "")


def test_a_response_is_graded_once_for_all_its_examples(monkeypatch):
    graded = []
    monkeypatch.setattr(grader, "read_gold", lambda gold: [graded.append])
    grading = Grader()
    for response in ["one"] * 3 + ["two"] * 3:
        grading.grade(["a", "b"], response)
    assert graded == ["one", "two"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"gold": None}, "is empty"),
        (
            {"gold": "We add them.\nThat gives 4, and half of it is 2."},
            "No gold answer can be read",
        ),
        ({"gold": {"score": 3}}, "No gold answer can be read"),
        ({"gold": 1, "choices": ["red", "green"]}, "numbers of choices"),
    ],
)
def test_a_label_without_gold_answers_is_refused(row, message):
    with pytest.raises(PscError, match=message):
        check_gold("gold", [row] * 3)


def test_a_rare_unreadable_gold_answer_is_reported_and_left_out():
    [remark] = check_gold("gold", [{"gold": 4}] * 99 + [{"gold": {"score": 3}}])
    assert "1 of the 100 values" in remark
