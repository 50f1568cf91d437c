title: CIFAR-100
credit: Krizhevsky, 2009
classes: 100
sizes: {train: 45000, val: 5000, test: 10000}
images:
  layout: cifar
  get: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
  archives: 'cifar-100-python\.tar\.gz'
  mark: '.*/(meta|train|test)'
  download:
    url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
    checksum: md5:eb9058c3a382ffc7106e4002c42a8d85
    megabytes: 170
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/CIFAR100_concepts_gpt-4o_final.json
    sha256: 65862b23cbfbbc58e41eb968fd7f19aa61566043499ef350e158a509f01f66cf
  class_list:
    path: data/classes_name/CIFAR100_classes.txt
    sha256: 60ae3a3ac1355fcfec19c0ea3cb5fde15203ecf3b537cabcf6d5d54688ee9a4d
  splits:
    train:
      path: dataset/CIFAR100/splits/class2images_train.p
      sha256: ad8b80ee8c405542a709242ecb06fbfed5a09604cfefde33c0c48e12d60e234d
    val:
      path: dataset/CIFAR100/splits/class2images_val.p
      sha256: 7a2fbe82572fa5fade5d519fb18a4d2f6eb3a4578ddea8ce941ae004a02d91bb
    test:
      path: dataset/CIFAR100/splits/class2images_test.p
      sha256: 4e7c5e22033ab936e977a607d8fc10941e44e66a11907d9ef613499c2cb3494a
