# KUBECONFIG is a CI/CD variable of the type "File". An earlier job has pushed the image.
meshproof:
  image: python:3.12
  timeout: 90m
  variables:
    MESHPROOF_IMAGE: $CI_REGISTRY_IMAGE/meshproof:$CI_COMMIT_SHA
  script:
    - pip install "$INSTALL_FROM"
    - meshproof run --config meshproof.yaml --baseline baseline.json
  artifacts:
    when: always
    paths: [results/]
    reports:
      junit: results/junit.xml
