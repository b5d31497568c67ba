"""Which files are read, under which profiles, and which source wins."""

from pathlib import Path

import pytest

from jmsframework.config import Settings
from jmsframework.model.errors import ConfigurationError

USER = "spring.activemq.user"

WEAKEST_FIRST = [
    "application.yaml",
    "application.yml",
    "application.properties",
    "config/application.yaml",
    "config/mq/application.yaml",
    "application-a.yaml",
    "config/application-a.yaml",
    "application-b.yaml",
]


def user(settings):
    return settings.spring.activemq.user


@pytest.mark.parametrize("count", range(1, len(WEAKEST_FIRST) + 1))
def test_each_file_beats_those_before_it(load, count):
    files = {name: f"{USER}: {name}" for name in WEAKEST_FIRST[:count]}

    assert user(load(files, profiles=["a", "b"])) == WEAKEST_FIRST[count - 1]


def test_code_beats_json_which_beats_variables_which_beat_files(load):
    file = f"{USER}: file"
    variable = {"SPRING_ACTIVEMQ_USER": "variable"}
    both = variable | {"SPRING_APPLICATION_JSON": '{"spring": {"activemq.user": 1.50}}'}

    assert user(load(file, variable)) == "variable"
    assert user(load(file, both)) == "1.50"
    assert user(load(file, both, overrides={USER: "code"})) == "code"


@pytest.mark.parametrize("text", ['{"spring.activemq.password": hunter2}', "[1]", "[" * 5000], ids=len)
def test_application_json_must_be_an_object(refusal, text):
    assert "SPRING_APPLICATION_JSON must be a JSON object" in refusal(env={"SPRING_APPLICATION_JSON": text})


def test_a_stronger_source_replaces_a_list_but_merges_into_a_map(load):
    settings = load(
        """
        spring.jms.declare-queues: [a, b, c]
        spring.activemq.embedded.users: {Ann-Lee: one, bob: two, Bob: three}
        """,
        {
            "SPRING_JMS_DECLAREQUEUES_0_": "x",
            "SPRING_ACTIVEMQ_EMBEDDED_USERS_ANN_LEE": "four",
            "SPRING_ACTIVEMQ_EMBEDDED_USERS_EVE": "five",
        },
    )

    users = {name: word.get_secret_value() for name, word in settings.spring.activemq.embedded.users.items()}
    assert settings.spring.jms.declare_queues == ["x"]
    assert users == {"Ann-Lee": "four", "bob": "two", "Bob": "three", "eve": "five"}


def test_an_old_key_wins_only_from_a_stronger_source(load):
    file = "spring.jms.listener: {min-concurrency: 2, concurrency: 3}"

    assert load(file).spring.jms.listener.min_concurrency == 2
    assert load(file, {"SPRING_JMS_LISTENER_CONCURRENCY": "4"}).spring.jms.listener.min_concurrency == 4


def test_included_profiles_come_first_and_a_groups_members_follow_it(load):
    settings = load(
        """
        spring.profiles:
          active: ${STAGE:live}, last
          include: base
          group: {live: [mq, db], mq: [live, tls]}
        """
    )

    assert settings.profiles == ("base", "live", "mq", "tls", "db", "last")


def test_the_default_profile_counts_only_while_no_other_is_active(load):
    files = {"application-default.yaml": f"{USER}: fallback"}

    assert user(load(files)) == "fallback"
    assert user(load(files, profiles="live")) is None


def test_the_profiles_argument_replaces_the_variable(load):
    assert load(env={"SPRING_PROFILES_ACTIVE": "a"}, profiles=["b,c"]).profiles == ("b", "c")


def test_a_profiles_file_may_include_others_but_not_activate_them(load):
    files = {
        "application-live.yaml": "spring.profiles: {include: mq, active: other}",
        "application-mq.yaml": f"{USER}: mq",
        "application-other.yaml": f"{USER}: other",
    }

    settings = load(files, profiles="live")

    assert user(settings) == "mq"
    [notice] = settings.notices
    assert notice.startswith("application-live.yaml, line 1: spring.profiles.active has no effect")


@pytest.mark.parametrize(
    ("expression", "applies"),
    [
        ("live", True),
        ("Live", False),
        ("!live", False),
        ("!test", True),
        ("test, eu", True),
        ("live & us", False),
        ("live & (us | eu)", True),
        ("!(live&eu) | test", False),
    ],
)
def test_a_document_applies_when_its_expression_holds(load, expression, applies):
    file = f"spring.config.activate.on-profile: '{expression}'\n{USER}: chosen"

    assert (user(load(file, profiles="live,eu")) == "chosen") is applies


@pytest.mark.parametrize("expression", ["a & b | c", "(a", "a)", "a b", "a &", "!" * 99 + "a"], ids=len)
def test_a_malformed_expression_is_refused(refusal, expression):
    assert "is not a profile expression" in refusal(f"spring.config.activate.on-profile: '{expression}'")


def test_an_unfilled_maven_token_is_not_taken_for_a_profile(refusal):
    assert "line 1: spring.profiles.active must list" in refusal("spring.profiles.active: '@stage@'")


@pytest.mark.parametrize(
    ("platform", "env"),
    [
        ("kubernetes", {"KUBERNETES_SERVICE_HOST": "set"}),
        ("heroku", {"DYNO": "worker.1"}),
        ("cloud_foundry", {"VCAP_APPLICATION": "{}"}),
        ("aws-ecs", {"AWS_EXECUTION_ENV": "AWS_ECS_FARGATE"}),
        ("kubernetes", {"SPRING_MAIN_CLOUDPLATFORM": "kubernetes"}),
    ],
)
def test_a_platforms_document_applies_only_there(load, platform, env):
    file = f"spring.config.activate.on-cloud-platform: {platform}\n{USER}: hosted"

    assert user(load(file)) is None
    assert user(load(file, env)) == "hosted"


# Each case lists its files weakest first, each with what it imports. The active profiles are p and q.
RANKINGS = {
    "a profile file beats a plain import": {"application": "a", "a": "", "application-p": ""},
    "an import's profile file beats the importer's": {"application": "a", "a": "", "application-q": "", "a-p": ""},
    "also when it is imported by name": {"application": "a", "a": "", "application-p": "a-p", "a-p": ""},
    "profile files beat all plain imports": {"application": "a,b", "a": "", "b": "", "a-p": "", "a-q": "", "b-p": ""},
    "a profile file's import": {"application-p": "a", "a": "", "a-p": "", "a-q": "", "application-q": ""},
    "a profile file is lifted one level": {
        "application": "a",
        "a": "b",
        "b": "",
        "b-p": "",
        "application-p": "",
        "a-p": "",
    },
    "a lifted file takes its imports along": {"application": "a", "a": "", "application-p": "", "a-p": "b", "b": ""},
    "a file imported twice takes the stronger place": {"application": "a,b", "a": "c", "b": "c", "c": ""},
    "unless it was read before the profiles": {"application": "a", "a": "", "application-p": "a"},
}


@pytest.mark.parametrize("case", RANKINGS)
def test_imports_and_profile_files_rank_as_in_spring_boot(load, case):
    files = {
        f"{name}.properties": f"from={name}\nspring.config.import="
        + ",".join(f"{each}.properties" for each in imports.split(",") if each)
        for name, imports in RANKINGS[case].items()
    }

    assert load(files, profiles="p,q").as_typed("from") == list(RANKINGS[case])


@pytest.mark.parametrize(
    ("variable", "ranking"),
    [("SPRING_CONFIG_IMPORT", ["a", "b", "a-p"]), ("SPRING_CONFIG_LOCATION", ["a", "a-p", "b"])],
)
def test_a_variables_imports_are_one_level_and_its_locations_one_each(load, variable, ranking):
    files = {f"{name}.yaml": f"from: {name}" for name in ranking}

    assert load(files, {variable: "a.yaml,b.yaml"}, profiles="p").as_typed("from") == ranking


def test_among_the_folders_of_a_wildcard_the_format_ranks_first(load):
    files = {"config/a/application.properties": "from=a", "config/b/application.yaml": "from: b"}

    assert load(files).as_typed("from") == ["b", "a"]


def test_the_includes_of_the_strongest_source_come_first(load):
    assert load("spring.profiles.include: file", {"SPRING_PROFILES_INCLUDE": "env"}).profiles == ("env", "file")


def test_an_import_may_take_its_name_from_another_document(load):
    files = {
        "application.yaml": """
            name: mq
            ---
            spring.config.import: ${name}.yaml
            ---
            spring.config.activate.on-profile: other
            name: absent
            """,
        "mq.yaml": f"{USER}: imported",
    }

    assert user(load(files)) == "imported"


@pytest.mark.parametrize("make", [Path.mkdir, lambda path: path.symlink_to("gone")], ids=["folder", "broken link"])
def test_a_settings_file_that_is_no_file_is_refused(load, tmp_path, make):
    make(tmp_path / "application.yaml")

    with pytest.raises(ConfigurationError, match=r"application\.yaml cannot be read"):
        load()


def test_an_import_beats_its_importer_and_is_read_once(load):
    files = {
        "config/application.yaml": f"spring.config.import: [mq.yaml, 'optional:none.yaml']\n{USER}: importer",
        "config/mq.yaml": f"spring.config.import: application.yaml, file:.env[.properties]\n{USER}: ${{WHO}}",
        "config/mq-live.yaml": "spring.jms.client-id: live",
        ".env": "WHO=imported",
    }

    settings = load(files, profiles="live")

    assert (user(settings), settings.spring.jms.client_id) == ("imported", "live")


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("none.yaml", "does not exist"),
        ("configtree:none/", "does not exist"),
        ("configtree:notes.txt", "must be a directory"),
        ("notes.txt", "is not a .yaml, .yml or .properties file"),
        ("configserver:http://me:hunter2@config.example.test", "only files and configtree:"),
    ],
)
def test_an_import_that_cannot_be_read_is_refused(refusal, location, cause):
    text = refusal({"application.yaml": f"spring.config.import: {location}", "notes.txt": ""})

    assert text.startswith("application.yaml, line 1: the location")
    assert cause in text


def test_an_optional_import_of_another_kind_is_reported(load):
    [notice] = load("spring.config.import: 'optional:configserver:'").notices

    assert "optional:configserver: is not read" in notice


def test_mounted_files_are_keys_and_their_content_is_literal(load, tmp_path):
    (tmp_path / "run/..data").mkdir(parents=True)
    (tmp_path / "run/spring.activemq.password").symlink_to("..data/spring.activemq.password")
    (tmp_path / "run/loop").symlink_to(".")
    files = {
        "application.yaml": f"spring.config.import: configtree:run/\n{USER}: ${{mq.login}}",
        "run/..data/spring.activemq.password": "a${b} c\r\n",
        "run/mq/login": "shop\n",
        "run/keystore": b"\xfe\xed",
    }

    activemq = load(files).spring.activemq

    assert (activemq.user, activemq.password.get_secret_value()) == ("shop", "a${b} c")


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SPRING_CONFIG_NAME": "shop"}, ("named", None)),
        ({"SPRING_CONFIG_LOCATION": "file:etc/"}, ("moved", None)),
        ({"SPRING_CONFIG_LOCATION": "etc/application.yaml,classpath:/shop.yaml"}, ("named", None)),
        ({"SPRING_CONFIG_ADDITIONALLOCATION": "etc/"}, ("moved", "kept")),
        ({"SPRING_CONFIG_IMPORT": "shop.yaml"}, ("named", "kept")),
    ],
)
def test_variables_move_the_files(load, env, expected):
    files = {
        "application.yaml": f"{USER}: plain\nspring.jms.client-id: kept",
        "shop.yaml": f"{USER}: named",
        "etc/application.yaml": f"{USER}: moved",
    }

    settings = load(files, env)

    assert (user(settings), settings.spring.jms.client_id) == expected


def test_a_missing_directory_is_refused(tmp_path):
    with pytest.raises(ConfigurationError, match="is not a directory"):
        Settings.load(tmp_path / "none")


@pytest.mark.parametrize(
    ("active", "meant"), [("prdo", "prod"), ("PROD", "prod"), ("production", "prod"), ("stagin", "staging")]
)
def test_a_mistyped_profile_is_reported(load, active, meant):
    files = {"application-prod.yml": "a: 1", "application.yml": "spring.config.activate.on-profile: staging & !eu"}

    [notice] = load(files, profiles=active).notices

    assert notice == f"The active profile {active} has no file or document. Did you mean {meant}?"
    assert load(files, profiles="prod,staging,metrics").notices == []
