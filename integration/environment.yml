# The sandbox's control plane. Installed by `tools.sh sandbox`.
# programs: etcd kube-apiserver kube-controller-manager kube-scheduler kubectl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - etcd=3.4.16
  - kubernetes-client=1.34.3
  - kubernetes-server=1.34.3
