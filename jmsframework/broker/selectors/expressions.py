"""Builds a closure for each rule of the grammar, and refuses what ActiveMQ refuses."""

import operator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from lark import Token, Transformer, v_args

from jmsframework.broker.selectors import values
from jmsframework.broker.selectors.scope import Evaluate, Scope, look_up
from jmsframework.model.java_types import Long

MAX_NESTING = 100
MAX_PATTERN_LENGTH = 1000

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class MistakeError(Exception):
    """What is wrong at one place in a selector, and its cure."""

    def __init__(self, position: int | None, advice: str) -> None:
        super().__init__(advice)
        self.position = position or 0


class Kind(Enum):
    NAME = auto()
    NUMBER = auto()
    STRING = auto()
    TRUTH = auto()
    NULL = auto()
    CALCULATION = auto()
    CONDITION = auto()


@dataclass(slots=True)
class Expression:
    kind: Kind
    position: int | None
    evaluate: Evaluate
    depth: int = 0
    #: For a chain of ANDs or ORs: the term's value that decides the whole (False for AND), and its terms.
    chain: tuple[bool, list[Evaluate]] | None = None

    def __post_init__(self) -> None:
        if self.depth > MAX_NESTING:
            raise MistakeError(self.position, f"It nests more than {MAX_NESTING} operators deep. Flatten it.")

    def as_condition(self) -> Evaluate:
        evaluate = self.evaluate
        if self.kind is Kind.NAME:
            return lambda scope: None if (value := evaluate(scope)) is None else value is True
        if self.kind not in (Kind.CONDITION, Kind.TRUTH, Kind.NULL):
            raise MistakeError(self.position, "This is a value, not a condition. Compare it, as in total > 5.")
        return evaluate

    def as_ordered(self) -> Evaluate:
        if self.kind not in (Kind.NAME, Kind.NUMBER, Kind.CALCULATION):
            raise MistakeError(
                self.position,
                "Only numbers have an order. Use =, IN or LIKE on a string, "
                "and brackets after NOT, as in NOT (total > 5).",
            )
        return self.evaluate


def _literal(kind: Kind, token: Token, value: Any) -> Expression:
    return Expression(kind, token.start_pos, lambda _: value)


def _combine(kind: Kind, evaluate: Evaluate, *operands: Expression) -> Expression:
    return Expression(kind, operands[0].position, evaluate, 1 + max(operand.depth for operand in operands))


def _condition(evaluate: Evaluate, *operands: Expression, negated: object = False) -> Expression:
    def opposite(scope: Scope) -> bool | None:
        answer = evaluate(scope)
        return None if answer is None else not answer

    return _combine(Kind.CONDITION, opposite if negated else evaluate, *operands)


def _chain(decisive: bool, left: Expression, right: Expression) -> Expression:
    """AND or OR. Further terms join the same list, so a long chain is a loop and not a recursion."""
    if left.chain and left.chain[0] is decisive:
        left.chain[1].append(right.as_condition())
        left.depth = max(left.depth, right.depth + 1)
        return left
    terms = [left.as_condition(), right.as_condition()]

    def evaluate(scope: Scope) -> bool | None:
        outcome: bool | None = not decisive
        for term in terms:
            answer: bool | None = term(scope)
            if answer is decisive:
                return decisive
            if answer is None:
                outcome = None
        return outcome

    return Expression(Kind.CONDITION, left.position, evaluate, 1 + max(left.depth, right.depth), (decisive, terms))


def _unquote(token: Token) -> str:
    return token[1:-1].replace("''", "'")


@v_args(inline=True)
class Builder(Transformer[Token, Expression]):
    """Has a method for each alias in the grammar."""

    def any_of(self, left: Expression, right: Expression) -> Expression:
        return _chain(True, left, right)

    def all_of(self, left: Expression, right: Expression) -> Expression:
        return _chain(False, left, right)

    def opposite(self, _not: Token, operand: Expression) -> Expression:
        return _condition(operand.as_condition(), operand, negated=True)

    def equal(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        if Kind.NULL in (left.kind, right.kind):
            raise MistakeError(symbol.start_pos, "Nothing equals NULL. Write IS NULL or IS NOT NULL.")
        if left.kind is Kind.TRUTH and right.kind in (Kind.NUMBER, Kind.STRING):
            raise MistakeError(right.position, "Compare TRUE and FALSE with a name or a condition.")
        first, second = left.evaluate, right.evaluate
        return _condition(
            lambda scope: values.equal(first(scope), second(scope), scope.converts_strings),
            left,
            right,
            negated=symbol == "<>",
        )

    def is_null(self, operand: Expression, negated: Token | None, _null: Token) -> Expression:
        value = operand.evaluate
        return _condition(lambda scope: value(scope) is None, operand, negated=negated)

    def ordered(self, left: Expression, symbol: Token, right: Expression) -> Expression:
        relation, first, second = _RELATIONS[symbol], left.as_ordered(), right.as_ordered()
        return _condition(
            lambda scope: values.compare(relation, first(scope), second(scope), scope.converts_strings),
            left,
            right,
        )

    def between(self, operand: Expression, negated: Token | None, low: Expression, high: Expression) -> Expression:
        # NOT BETWEEN is no plain opposite: a string is neither between two numbers nor outside them.
        to_low, to_high = (operator.lt, operator.gt) if negated else (operator.ge, operator.le)
        decisive = bool(negated)
        subject, lowest, highest = operand.as_ordered(), low.as_ordered(), high.as_ordered()

        def evaluate(scope: Scope) -> bool | None:
            value = subject(scope)
            answers = (
                values.compare(to_low, value, lowest(scope), scope.converts_strings),
                values.compare(to_high, value, highest(scope), scope.converts_strings),
            )
            if decisive in answers:
                return decisive
            return None if None in answers else not decisive

        return _condition(evaluate, operand, low, high)

    def among(self, operand: Expression, negated: Token | None, *strings: Token) -> Expression:
        if operand.kind is not Kind.NAME:
            raise MistakeError(operand.position, "IN needs a name on its left, as in region IN ('eu', 'us').")
        subject, members = operand.evaluate, frozenset(map(_unquote, strings))
        return _condition(
            lambda scope: value in members if type(value := subject(scope)) is str else None,
            operand,
            negated=negated,
        )

    def like(self, operand: Expression, negated: Token | None, pattern: Token, escape: Token | None) -> Expression:
        if escape and len(_unquote(escape)) != 1:
            raise MistakeError(escape.start_pos, "ESCAPE takes one character, as in ESCAPE '!'.")
        if len(_unquote(pattern)) > MAX_PATTERN_LENGTH:
            raise MistakeError(pattern.start_pos, f"Keep a pattern within {MAX_PATTERN_LENGTH} characters.")
        subject = operand.evaluate
        fits = values.like_pattern(_unquote(pattern), _unquote(escape) if escape else None).fullmatch

        def evaluate(scope: Scope) -> bool | None:
            value = subject(scope)
            return None if value is None else type(value) is str and fits(value) is not None

        return _condition(evaluate, operand, negated=negated)

    def calculation(self, left: Expression, token: Token, right: Expression) -> Expression:
        symbol, first, second = str(token), left.evaluate, right.evaluate
        return _combine(
            Kind.CALCULATION, lambda scope: values.calculate(symbol, first(scope), second(scope)), left, right
        )

    def signed(self, sign: Token, operand: Expression) -> Expression:
        if sign == "+":
            return operand
        value = operand.evaluate
        return _combine(Kind.CALCULATION, lambda scope: values.negate(value(scope)), operand)

    def name(self, token: Token) -> Expression:
        return Expression(Kind.NAME, token.start_pos, look_up(str(token)))

    def string(self, token: Token) -> Expression:
        return _literal(Kind.STRING, token, _unquote(token))

    def truth(self, token: Token) -> Expression:
        return _literal(Kind.TRUTH, token, token.upper() == "TRUE")

    def null(self, token: Token) -> Expression:
        return _literal(Kind.NULL, token, None)

    def fraction(self, token: Token) -> Expression:
        return _literal(Kind.NUMBER, token, float(token))

    def whole(self, token: Token) -> Expression:
        digits = token.lower().removesuffix("l")
        base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
        if len(digits) > 64 or (number := int(digits, base)) >= 2**63:
            raise MistakeError(token.start_pos, "This does not fit a Java long. Write it with a decimal point.")
        return _literal(Kind.NUMBER, token, number if number < 2**31 else Long(number))

    def lowest_long(self, sign: Token, digits: Token) -> Expression:
        return self.signed(sign, _literal(Kind.NUMBER, digits, Long(-(2**63))))

    def extension(self, token: Token, *_: object) -> Expression:
        raise MistakeError(
            token.start_pos,
            "The embedded broker has no functions, XPATH or XQUERY. Use LIKE or IN, or select on a property.",
        )
