title: CIFAR-10
credit: Krizhevsky, 2009
classes: 10
sizes: {train: 45000, val: 5000, test: 10000}
images:
  layout: cifar
  get: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
  archives: 'cifar-10-python\.tar\.gz'
  mark: '.*/(batches\.meta|data_batch_[1-5]|test_batch)'
  download:
    url: https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz
    checksum: md5:c58f30108f718f92721af3b95e74349a
    megabytes: 170
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/CIFAR10_concepts_gpt-4o_final.json
    sha256: c8ccb870e99617b6eddb8ea9ad1e515bf64b4e03a54bda6318a715724d51a87b
  class_list:
    path: data/classes_name/CIFAR10_classes.txt
    sha256: bb3914949cecedee6d1257f7f5fdb8f43fa3b2c8095fd1763161caf1b873fe59
  splits:
    train:
      path: dataset/CIFAR10/splits/class2images_train.p
      sha256: 2e72b924f3283ec7ed2682d6880744e89f2604897068859abdb714af80089357
    val:
      path: dataset/CIFAR10/splits/class2images_val.p
      sha256: 596e4667e5ed3ad8b5e43d89630b8e4a1ca1c6485e235a9f5ca7767f66bdcd62
    test:
      path: dataset/CIFAR10/splits/class2images_test.p
      sha256: 06fc1b7e40a473ad61e484f7bd5de1997e1fe5bdce8a48904fa7a5b09de501de
