# The admission policy names the namespace podhold in an expression, which kustomize cannot rewrite.
# For another namespace, render the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podhold.yaml
images:
  - name: podhold
    newName: podhold # where you pushed the image
