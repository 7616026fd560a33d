"""The manifests on a real API server, and their containers' commands as local processes."""

import re
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import typer
from prometheus_client.parser import text_string_to_metric_families

from renown_streams.cli.main import _bind_environment_variables, app
from scripts.harness.kubernetes import ApiServer, build_manifests
from scripts.harness.market import RENOWN, Market, build_environment, run_cli
from scripts.harness.servers import HOST, Process, Redis, find_free_port, wait_until
from tests.streams.examples import build_task

ROOT = Path(__file__).parents[2]
NAMESPACE = "renown"
TOKEN = "for-staff"
PASSWORD = "for-redis"
SECRETS = {
    "renown-credentials": {"RENOWN_STORE_PASSWORD": PASSWORD},
    "renown-tokens": {"RENOWN_TOKEN": TOKEN},
}
# Packages, columns and file names in the docs that have the metrics' prefix.
NOT_METRICS = {"models", "streams", "subject", "escaped", "verbatim", "model", "evaluation"}


@pytest.fixture(scope="module")
def manifests():
    return build_manifests(ROOT / "deploy/kubernetes/example")


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        server.create_namespace(NAMESPACE)
        yield server


@pytest.fixture(scope="module")
def resources(api_server, manifests):
    """The manifests by kind and name, with the API server's defaults. Each must be accepted."""
    responses = [api_server.validate_manifest(manifest, NAMESPACE) for manifest in manifests]
    for response in responses:
        assert (response.status_code, response.headers.get("Warning")) == (201, None), response.text
    return {
        (item["kind"], item["metadata"]["name"]): item for item in (r.json() for r in responses)
    }


@pytest.fixture(scope="module")
def pods(resources):
    """Each pod template, by the name of its workload."""
    return {
        name: item["spec"].get("jobTemplate", item)["spec"]["template"]
        for (kind, name), item in resources.items()
        if kind in ("Deployment", "CronJob")
    }


def list_containers(pod):
    return [*pod["spec"]["initContainers"], *pod["spec"]["containers"]]


def resolve_variables(container, resources):
    """Return the variables of `container`, from its ConfigMaps, SECRETS and `env`."""
    variables = {}
    for source in container.get("envFrom", []):
        if "secretRef" in source:
            variables |= SECRETS[source["secretRef"]["name"]]
        else:
            variables |= resources["ConfigMap", source["configMapRef"]["name"]]["data"]
    return variables | {item["name"]: item["value"] for item in container.get("env", [])}


class LocalPod:
    """Runs the containers of `pod` on loopback, with its volumes in `directory`."""

    def __init__(self, pod, resources, directory, variables):
        self.containers = {container["name"]: container for container in list_containers(pod)}
        self.port = find_free_port()
        self._resources = resources
        self._directory = directory
        self._variables = variables
        for volume in pod["spec"]["volumes"]:
            (directory / volume["name"]).mkdir(parents=True)
            if "configMap" in volume:
                files = resources["ConfigMap", volume["configMap"]["name"]]["data"]
                for name, text in files.items():
                    uncommented = text.replace("# scale =", "scale =")
                    (directory / volume["name"] / name).write_text(uncommented)

    def build_command(self, name):
        """Return the arguments and the variables of the container `name`."""
        container = self.containers[name]
        variables = resolve_variables(container, self._resources)
        variables |= self._variables
        del variables["NUMBA_CACHE_DIR"]  # an empty cache would compile every kernel
        replacements = {f"$({key})": value for key, value in variables.items()}
        replacements |= {
            f"{mount['mountPath']}/": f"{self._directory / mount['name']}/"
            for mount in container["volumeMounts"]
        }
        replacements |= {
            str(p["containerPort"]): str(self.port) for p in container.get("ports", [])
        }
        replacements["0.0.0.0"] = HOST
        pattern = re.compile("|".join(map(re.escape, replacements)))
        return [pattern.sub(lambda m: replacements[m[0]], a) for a in container["args"]], variables

    def create_process(self, name):
        arguments, variables = self.build_command(name)
        return Process(self._directory, [*RENOWN, *arguments], build_environment(**variables))

    def run_container(self, name):
        arguments, variables = self.build_command(name)
        return run_cli(*arguments, env=variables, check=False)

    def fetch_path(self, path, **options):
        return httpx.get(f"http://{HOST}:{self.port}{path}", timeout=60, **options)

    def wait_until_ready(self, process):
        def is_ready():
            assert process.running, process.log.read_text()
            try:
                return self.fetch_path("/ready").is_success
            except httpx.TransportError:
                return False

        wait_until(is_ready, f"{process.command} to be ready")


def generate_predictable_tasks():
    """Return 100 days of tasks whose ratings a fitted model predicts better than the built-in."""
    return [
        build_task(f"w{n % 20}", f"t{n}", 1 + n % 4 + (n % 7 == 0), n / 6, employer_id=f"e{n}")
        for n in range(600)
    ]


@pytest.fixture(scope="module")
def deployment(pods, resources, kafka, tmp_path_factory):
    """A running updater and server, after some tasks."""
    directory = tmp_path_factory.mktemp("deployment")
    with (
        Redis(directory / "redis", requirepass=PASSWORD) as redis,
        Market(kafka.address, redis.url, directory) as market,
    ):
        variables = {
            "RENOWN_KAFKA": market.kafka,
            "RENOWN_STORE": market.store,
            "RENOWN_GROUP": market.group,
            "RENOWN_TOPIC": market.topic,
            "RENOWN_CHANGES_TOPIC": market.changes_topic,
            "RENOWN_DEAD_LETTER_TOPIC": market.dead_letter_topic,
            "RENOWN_FIELD": "hours=misspelled",
        }
        updater, server, refit = (
            LocalPod(pods[f"renown-{name}"], resources, directory / name, variables)
            for name in ("updater", "server", "refit")
        )
        market.send(generate_predictable_tasks())
        with updater.create_process("updater") as updater_process:
            market.updaters.append(updater_process)
            updater.wait_until_ready(updater_process)
            with server.create_process("server") as server_process:
                server.wait_until_ready(server_process)
                market.drain()
                yield SimpleNamespace(redis=redis, updater=updater, server=server, refit=refit)


def test_pods_are_restricted_and_have_limits(pods):
    assert pods.keys() == {"renown-updater", "renown-server", "renown-refit"}
    dockerfile = (ROOT / "Dockerfile").read_text()
    for pod in pods.values():
        spec = pod["spec"]
        assert f"\nUSER {spec['securityContext']['runAsUser']}\n" in dockerfile
        assert not spec["enableServiceLinks"] and not spec["automountServiceAccountToken"]
        assert {"name": "tmp", "emptyDir": {}} in spec["volumes"]
        copy_kernels, *renown_containers = containers = list_containers(pod)
        *_, source, destination = copy_kernels["command"]
        assert f"\nENV NUMBA_CACHE_DIR={source}\n" in dockerfile
        for container in containers:
            assert container["securityContext"]["readOnlyRootFilesystem"]
            assert container["resources"]["limits"].keys() == {"cpu", "memory"}
            assert {"name": "tmp", "mountPath": destination} in container["volumeMounts"]
        cache = {"name": "NUMBA_CACHE_DIR", "value": f"{destination}/{Path(source).name}"}
        assert all(cache in container["env"] for container in renown_containers)


def test_service_and_disruption_budget_select_only_the_server(resources, pods):
    service = resources["Service", "renown-server"]["spec"]
    budget = resources["PodDisruptionBudget", "renown-server"]["spec"]
    for selector in (service["selector"], budget["selector"]["matchLabels"]):
        selected = [
            n for n, p in pods.items() if selector.items() <= p["metadata"]["labels"].items()
        ]
        assert selected == ["renown-server"]
    [container] = pods["renown-server"]["spec"]["containers"]
    assert service["ports"][0]["targetPort"] == container["ports"][0]["name"]


def test_validation_detects_an_unknown_field_and_a_root_user(api_server, manifests):
    [refit] = (manifest for manifest in manifests if "kind: CronJob" in manifest)
    misspelled = api_server.validate_manifest(refit.replace("timeZone", "timezone"), NAMESPACE)
    assert misspelled.status_code == 400 and "unknown field" in misspelled.text
    as_root = refit.replace("runAsUser: 10001", "runAsUser: 0")
    assert "runAsUser=0" in api_server.validate_manifest(as_root, NAMESPACE).headers["Warning"]


def test_every_variable_is_read_by_a_container_that_has_it(pods, resources):
    root_command = typer.main.get_command(app)
    _bind_environment_variables(root_command)
    defined = set()
    read = {"NUMBA_CACHE_DIR", *(name for secret in SECRETS.values() for name in secret)}
    for container in (c for pod in pods.values() for c in list_containers(pod) if "args" in c):
        command = root_command
        for argument in container["args"]:
            command = getattr(command, "commands", {}).get(argument, command)
        variables = resolve_variables(container, resources).keys()
        defined |= variables
        read |= variables & {option.envvar for option in command.params}
    assert defined == read


def test_every_named_metric_is_in_a_scrape(deployment):
    paths = [
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("deploy/prometheus/*"),
        *ROOT.glob("deploy/grafana/*"),
    ]
    pattern = re.compile(r"\b(?:renown_[a-z_]+|process_[a-z_]+_(?:total|bytes))\b")
    named = {name for path in paths for name in pattern.findall(path.read_text())}
    named -= {f"renown_{name}" for name in NOT_METRICS}
    wait_until(
        lambda: "renown_lag_records{" in deployment.updater.fetch_path("/metrics").text, "the lag"
    )
    scraped = {
        name
        for pod in (deployment.updater, deployment.server)
        for family in text_string_to_metric_families(pod.fetch_path("/metrics").text)
        for sample in family.samples
        for name in ([sample.name, family.name] if family.type == "histogram" else [sample.name])
    }
    assert "renown_ready" in named and named - scraped == set()


def test_refit_activates_a_model_that_the_server_uses(deployment):
    fit, activation = map(deployment.refit.run_container, ("fit", "activate"))
    assert (fit.returncode, activation.returncode) == (0, 0), fit.stderr + activation.stderr
    headers = {"Authorization": f"Bearer {TOKEN}"}
    profile = deployment.server.fetch_path("/api/profile?worker=w1", headers=headers).json()
    assert f"fitted {profile['model']} " in fit.stdout and profile["tasks"] == 30
    assert deployment.server.fetch_path("/api/profile?worker=w1").status_code == 401


def test_redis_outage_fails_only_the_readiness_probes(deployment):
    def get_probe_statuses():
        statuses = []
        for name in ("updater", "server"):
            pod = getattr(deployment, name)
            [port] = pod.containers[name]["ports"]
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                request = pod.containers[name][probe]["httpGet"]
                assert request["port"] == port["name"]
                statuses.append(pod.fetch_path(request["path"]).status_code)
        return statuses

    wait_until(lambda: get_probe_statuses() == [200] * 6, "every probe to pass")
    assert "\nrenown_ready 1.0\n" in deployment.updater.fetch_path("/metrics").text
    deployment.redis.stop()
    try:
        wait_until(lambda: get_probe_statuses() == [200, 200, 503] * 2, "readiness to fail")
        assert "\nrenown_ready 0.0\n" in deployment.updater.fetch_path("/metrics").text
    finally:
        deployment.redis.start()
    wait_until(lambda: get_probe_statuses() == [200] * 6, "every probe to pass again")
