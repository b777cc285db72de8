"""A stand-in for Kubeflow's training operator v1.9, which cannot be installed in every lab.

It makes a PyTorchJob's pods, Services, init container and variables by the operator's rules, so
that the rest of the path runs on real kubelets. It knows no elastic policy and no restarts.
"""

import copy
import json
import threading
import time

from kubernetes import config
from kubernetes.client import CoreV1Api, CustomObjectsApi
from kubernetes.client.exceptions import ApiException

GROUP = ("kubeflow.org", "v1")
LABEL = "training.kubeflow.org/"
PORT_NAME, DEFAULT_PORT = "pytorchjob-port", 23456


class StandInOperator:
    def __init__(self, kubeconfig, namespace):
        api = config.new_client_from_config(kubeconfig, persist_config=False)
        self.core, self.custom = CoreV1Api(api), CustomObjectsApi(api)
        self.namespace = namespace
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.work)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.thread.join()

    def work(self):
        while not self.stopping.wait(0.5):
            jobs = self.custom.list_namespaced_custom_object(*GROUP, self.namespace, "pytorchjobs")
            for job in jobs["items"]:
                try:
                    self.reconcile(job)
                except ApiException as error:
                    if error.status not in (404, 409):
                        self.complain(job, json.loads(error.body)["message"])

    def reconcile(self, job):
        name, policy = job["metadata"]["name"], job["spec"].get("runPolicy", {})
        pods = self.core.list_namespaced_pod(
            self.namespace, label_selector=f"{LABEL}job-name={name}"
        )
        phases = {pod.metadata.name: pod.status.phase for pod in pods.items}
        states = {each["type"] for each in job.get("status", {}).get("conditions", [])}
        if states & {"Failed", "Succeeded"}:
            if policy.get("cleanPodPolicy", "None") != "None":
                self.delete(phases)
            return
        if policy.get("suspend"):
            self.delete(phases)
            self.set_state(job, "Suspended")
            return
        wanted = [
            (role, index)
            for role, replicas in job["spec"]["pytorchReplicaSpecs"].items()
            for index in range(replicas.get("replicas", 1))
        ]
        for role, index in wanted:
            if pod_name(job, role, index) not in phases:  # also in place of one that was deleted
                self.core.create_namespaced_pod(self.namespace, pod(job, role, index))
                self.core.create_namespaced_service(self.namespace, service(job, role, index))
        deciding = [each for each in wanted if each[0] == "Master"] or wanted
        if "Failed" in phases.values():
            self.set_state(job, "Failed")
        elif all(phases.get(pod_name(job, *each)) == "Succeeded" for each in deciding):
            self.set_state(job, "Succeeded")
        else:
            self.set_state(job, "Created")

    def delete(self, names):
        for name in names:
            self.core.delete_namespaced_pod(name, self.namespace)
            self.core.delete_namespaced_service(name, self.namespace)

    def set_state(self, job, state):
        status = {"conditions": [{"type": state, "status": "True"}], "replicaStatuses": {}}
        if job.get("status") != status:
            where = (*GROUP, self.namespace, "pytorchjobs", job["metadata"]["name"])
            self.custom.replace_namespaced_custom_object_status(*where, job | {"status": status})

    def complain(self, job, message):
        about = {key: value for key, value in owner(job).items() if key != "controller"}
        event = {
            "metadata": {"generateName": "stand-in-"},
            "involvedObject": about | {"namespace": self.namespace},
            "type": "Warning",
            "reason": "FailedCreatePod",
            "message": f"Error creating: {message}",
            "lastTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        }
        self.core.create_namespaced_event(self.namespace, event)


def pod_name(job, role, index):
    return f"{job['metadata']['name']}-{role.lower()}-{index}"


def owner(job):
    identity = {key: job["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": job["apiVersion"], "kind": job["kind"], "controller": True, **identity}


def labels(job, role, index):
    return {
        f"{LABEL}job-name": job["metadata"]["name"],
        f"{LABEL}operator-name": "pytorchjob-controller",
        f"{LABEL}replica-type": role.lower(),
        f"{LABEL}replica-index": str(index),
    }


def metadata(job, role, index):
    name = pod_name(job, role, index)
    return {"name": name, "labels": labels(job, role, index), "ownerReferences": [owner(job)]}


def port(job, role):
    containers = job["spec"]["pytorchReplicaSpecs"][role]["template"]["spec"]["containers"]
    (ours,) = (each for each in containers if each["name"] == "pytorch")
    named = (each["containerPort"] for each in ours.get("ports", []) if each["name"] == PORT_NAME)
    return next(named, DEFAULT_PORT)


def service(job, role, index):
    """With no `publishNotReadyAddresses`: the name resolves only while the pod is ready."""
    ports = [{"name": PORT_NAME, "port": port(job, role)}]
    spec = {"clusterIP": "None", "selector": labels(job, role, index), "ports": ports}
    return {"metadata": metadata(job, role, index), "spec": spec}


def pod(job, role, index):
    roles = job["spec"]["pytorchReplicaSpecs"]
    template = copy.deepcopy(roles[role]["template"])
    spec = template["spec"] | {"restartPolicy": roles[role].get("restartPolicy", "OnFailure")}
    added = [{"name": name, "value": str(v)} for name, v in variables(job, role, index).items()]
    for container in spec["containers"]:
        container["env"] = [*container.get("env", []), *added]
    if "Master" in roles and role == "Worker":
        command = ["nslookup", pod_name(job, "Master", 0)]
        wait = {"name": "init-pytorch", "image": "alpine:3.10", "command": command}
        spec["initContainers"] = [*spec.get("initContainers", []), wait]
    own, given = metadata(job, role, index), template.get("metadata", {})
    own["labels"] = given.get("labels", {}) | own["labels"]
    return {"metadata": given | own, "spec": spec}


def variables(job, role, index):
    roles = job["spec"]["pytorchReplicaSpecs"]
    nodes = sum(each.get("replicas", 1) for each in roles.values())
    per_node = job["spec"].get("nprocPerNode", "auto")
    made = {"PYTHONUNBUFFERED": 1, "PET_NPROC_PER_NODE": per_node, "PET_NNODES": nodes}
    if "Master" in roles:
        rank = index + (role == "Worker")
        master = {"MASTER_ADDR": pod_name(job, "Master", 0), "MASTER_PORT": port(job, "Master")}
        made |= master | {f"PET_{name}": value for name, value in master.items()}
        made |= {"RANK": rank, "PET_NODE_RANK": rank}
        made["WORLD_SIZE"] = nodes * (int(per_node) if per_node.isdecimal() else 1)
    return made
