"""The outcome `answer`: equivalent answers share a spelling, and no others do."""

import pytest

from psc_maps.outcomes.grading import math_process
from psc_maps.outcomes.grading.final_answer import final_answer
from psc_maps.outcomes.grading.grader import Grader
from psc_maps.outcomes.grading.spelling import spell_mathematics

# Each spelling, with responses that give that answer.
NUMBERS = {
    "0.5": ["It is 1/2.", r"\boxed{\frac12}", "The answer is 0.50", r"So $x = \dfrac{2}{4}$."],
    "-0.5": [r"\boxed{-\frac{1}{2}}", r"\boxed{\frac{-1}{2}}", "It is -.5"],
    "1/3": [
        r"\boxed{\frac{2}{6}}",
        r"It is $\frac{1}{3} \approx 0.33$.",
        r"\boxed{0.\overline{3}}",
    ],
    "0.33": ["It is 0.33."],
    "2.5": ["It takes 2 1/2 hours.", r"\boxed{2\frac{1}{2}}", "Il reste 2,5 litres."],
    "0": [r"\boxed{-0.0}", "The answer is zero."],
    "50": ["She has $50.00 left.", "#### 50", "<answer>fifty</answer>", "5 * 10 = 50 in 2 days."],
    "50%": ["That is 50% of them.", r"\boxed{50.0\%}", "It is 50 percent."],
    "1200": ["It is 1,200.", r"First \boxed{5}. No. The final answer is 1200 loaves.", "1.2e3"],
    "7": ["The answer is as follows:\n3 + 4 = 7", "Yes, I can help. It is 7.", "It is 7, not 5."],
    "12345678901234567891": ["So 12345678901234567891."],
    "12345678901234567890": ["So 12345678901234567890."],
    "5, 6": ["The answer is 6 or 5.", r"\boxed{5} and \boxed{6}", "So x = 5 or x = 6."],
    "x = 1, y = 2": [r"\boxed{y=2,x=1}", "So x = 1 and y = 2."],
    "x = 2, y = 1": [r"\boxed{x = 2, y = 1}"],
}
FORMULAS = {
    "1024": ["There are 2^10 ways.", r"\boxed{\sqrt{2^{20}}}", "It is 1024."],
    r"2 \sqrt{2}": [r"\boxed{\sqrt8}", r"\boxed{\frac{4}{\sqrt{2}} \text{ cm}}", "It is 2√2."],
    "x^{2} + 2 x + 1": [r"\boxed{(x+1)^2}", "So the product is x^2 + 2x + 1."],
    "x^{2} + 1": [r"\boxed{1 + x^2}", r"\boxed{y = x^2 + 1}"],
    r"\frac{t}{2}": [r"\boxed{0.5t}", r"\boxed{\frac{1}{2}t}"],
    "(1, 2)": ["So the point is (1, 2).", r"\boxed{\left(1,2\right)}", r"\boxed{P = (1, 2)}"],
    "(2, 1)": [r"\boxed{(2,1)}"],
    "[1, 2]": [r"\boxed{[1,2]}"],
    "x^{2} + y^{2} = 1": [r"\boxed{y^2 + x^2 = 1}"],
    r"\frac{1}{0}": [r"\boxed{\frac{1}{0}}"],
    r"\frac{2}{0}": [r"\boxed{\frac{2}{0}}"],
}
WORDS = {
    "B": ["B", "The answer is (b), since A fails.", r"\boxed{\text{B}}", "B) Paris", "It is B."],
    "yes": ["Yes, there is no doubt.", "The answer is true.", r"\boxed{\text{Yes}}"],
    "no": ["No it does not.", "Yes or no? The answer is no."],
    "paris": ["Paris", "The capital is Paris.", "The answer is **PARIS**, since 987 or so."],
    "beatles": ["The answer is The Beatles.", r"\boxed{\text{Beatles}}"],
    "4:30 pm": [r"\boxed{4:30\text{ PM}}", "The answer is 4:30 p.m."],
    "no answer": ["", "I don't know.", r"I cannot work out $123 \times 45$.", r"\boxed{}"],
}


def cases(table):
    return [(response, spelling) for spelling in table for response in table[spelling]]


@pytest.mark.parametrize(("response", "spelling"), cases(NUMBERS | WORDS))
def test_numbers_and_words_are_spelt_without_math_verify(monkeypatch, response, spelling):
    monkeypatch.delattr(math_process, "simplest_form")
    assert final_answer(response) == spelling


@pytest.mark.parametrize(("response", "spelling"), cases(FORMULAS))
def test_equal_formulas_share_a_spelling(response, spelling):
    assert final_answer(response) == spelling


@pytest.mark.parametrize("gold", ["1/2", "1/3", 50, 1200, 7, r"\sqrt{8}", "(x+1)^2", "B", "Paris"])
def test_responses_of_one_spelling_get_one_grade(gold):
    right = set()
    for spelling, responses in (NUMBERS | FORMULAS | WORDS).items():
        # "B) Paris" gives both a letter and a name, and the grader accepts either.
        grades = {Grader().grade(gold, text) for text in responses if text != "B) Paris"}
        assert len(grades) == 1, spelling
        if True in grades:
            right.add(spelling)
    assert right


@pytest.mark.parametrize(
    ("prompt", "response", "spelling"),
    [
        ("Which?\nA. 3\nB. 4", "Option A is wrong, as 2 + 2 = 4. So B.", "B"),
        ("Which? (A) 3 (B) 4", r"$\boxed{\textbf{(B)}\ 4}$", "B"),
        ("Which? (A) 3 (B) 4", r"\boxed{4}", "4"),
        ("Train A: 3 mph. Train B: 4 mph. How far?", "Train B goes 4 miles.", "4"),
        ("Is 91 a prime?", "No, it is 7 times 13.", "no"),
        ("True or false: 7 > 3.", "That is true, as 7 - 3 = 4.", "yes"),
        ("How many, in all, does he have?", "That is true. He has 4.", "4"),
        ("How many are true/false?", "There are 6 true/false questions.", "6"),
        ("Can you add 2 and 2?", "Yes, it is 4.", "4"),
    ],
)
def test_the_prompt_tells_a_choice_or_a_yes_from_a_number(prompt, response, spelling):
    assert final_answer(response, prompt) == spelling


@pytest.mark.parametrize("noise", ["\\boxed{", "$", "1,", "9", "answer is ", "A ", "x = "])
def test_an_answer_after_a_long_loop_is_found(noise):
    assert final_answer(noise * 3000 + "\n\nThe answer is 7.", noise * 3000) == "7"


def test_a_formula_that_takes_too_long_keeps_its_own_spelling(monkeypatch):
    monkeypatch.setattr(math_process, "TIME_LIMIT", 0.2)
    assert spell_mathematics("9^{9^{9^9}}") == "9^{9^{9^9}}"
