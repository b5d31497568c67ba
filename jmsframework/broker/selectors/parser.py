"""The selector grammar, and errors that point at the mistake."""

import re

from lark import Lark, UnexpectedCharacters, UnexpectedToken

from jmsframework.broker.selectors.expressions import Builder, Expression, MistakeError
from jmsframework.broker.selectors.scope import Evaluate
from jmsframework.model.errors import InvalidSelectorError

# As in ActiveMQ, and unlike SQL, NOT binds as tightly as a sign: `NOT a = b` is `(NOT a) = b`.
_GRAMMAR = r"""
?start: conjunction
    | start "OR"i conjunction                           -> any_of
?conjunction: equality
    | conjunction "AND"i equality                       -> all_of
?equality: comparison
    | equality EQUALITY comparison                      -> equal
    | equality "IS"i [NOT] NULL                         -> is_null
?comparison: sum
    | comparison ORDER sum                              -> ordered
    | comparison [NOT] "BETWEEN"i sum "AND"i sum        -> between
    | comparison [NOT] "IN"i "(" STRING ("," STRING)* ")" -> among
    | comparison [NOT] "LIKE"i STRING ["ESCAPE"i STRING]  -> like
?sum: product
    | sum (PLUS | MINUS) product                        -> calculation
?product: unary
    | product FACTOR unary                              -> calculation
?unary: "(" start ")"
    | (PLUS | MINUS) unary                              -> signed
    | MINUS LOWEST_LONG                                 -> lowest_long
    | NOT unary                                         -> opposite
    | NAME                                              -> name
    | STRING                                            -> string
    | WHOLE                                             -> whole
    | FRACTION                                          -> fraction
    | (TRUE | FALSE)                                    -> truth
    | NULL                                              -> null
    | (XPATH | XQUERY) STRING                           -> extension
    | NAME "(" unary ("," unary)* ")"                   -> extension

NOT: "NOT"i
NULL: "NULL"i
TRUE: "TRUE"i
FALSE: "FALSE"i
XPATH: "XPATH"i
XQUERY: "XQUERY"i
PLUS: "+"
MINUS: "-"
FACTOR: /[*\/%]/
EQUALITY.1: /=|<>/
ORDER: /[<>]=?/
NAME: /[a-z_$][a-z0-9_$]*/i
STRING: /'(?:[^']++|'')*+'/
FRACTION.2: /(?:\d++\.\d*+|\.\d++)(?:e[+-]?\d+)?|\d++e[+-]?\d+/i
LOWEST_LONG.1: /9223372036854775808(?!\d)l?/i
WHOLE: /0x[0-9a-f]+|[1-9]\d*l?|0[0-7]*/i
COMMENT.1: /--[^\r\n]{0,1000}+[\r\n]|\/\*.*?\*\//s

%ignore COMMENT
%ignore /[ \t\r\n\f]+/
"""

_PARSER = Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=Builder(), g_regex_flags=re.ASCII)

_EXCERPT_RADIUS = 40
_CHARACTER_ADVICE = {
    "'": "This string has no closing quote. Write a quote inside a string as ''.",
    '"': "Put a string in single quotes, and a name in none.",
    "!": "Write <> for 'not equal', and NOT for 'not'.",
    "&": "Write AND.",
    "|": "Write OR.",
}


def parse(source: str) -> Evaluate:
    try:
        expression = _PARSER.parse(source)
        assert isinstance(expression, Expression)
        return expression.as_condition()
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        advice = _CHARACTER_ADVICE.get(
            error.char, f"{error.char!r} belongs in quotes. A name has only ASCII letters, digits, _ and $."
        )
    except UnexpectedToken as error:
        position = len(source) if error.token.type == "$END" else error.token.start_pos or 0
        advice = _advice_on_token(error)
    except MistakeError as error:
        position, advice = error.position, str(error)
    start = max(0, position - _EXCERPT_RADIUS)
    excerpt = re.sub(r"\s", " ", source[start : position + _EXCERPT_RADIUS])
    raise InvalidSelectorError(
        f"The selector is not valid at character {position + 1}. {advice}\n"
        f"    {excerpt}\n    {' ' * (position - start)}^"
    )


def _advice_on_token(error: UnexpectedToken) -> str:
    if error.token.type == "$END":
        return "It ends too early. Finish the condition, and close every bracket."
    if error.token == "=":
        return "Write a single = for 'equal', and <= or >= in that order."
    if error.token.type == "LOWEST_LONG":
        return "This does not fit a Java long. Write it with a decimal point."
    if error.expected == {"STRING"}:
        return "IN, LIKE and ESCAPE take strings in single quotes. For numbers, write n = 1 OR n = 2."
    if "NAME" in error.expected:
        return "A name or a value belongs here. A keyword cannot be a name."
    return "This cannot follow what stands before it. Look for a missing operator, AND, OR, quote or bracket."
