title: Describable Textures (DTD)
credit: Cimpoi, Maji, Kokkinos, Mohamed and Vedaldi, 2014
classes: 47
sizes: {train: 2820, val: 1128, test: 1692}
images:
  layout: files
  get: https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz
  archives: 'dtd-r1\.0\.1\.tar\.gz'
  mark: '([a-z-]+)/\1_\d{4}\.jpg'
  download:
    url: https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz
    checksum: md5:fff73e5086ae6bdbea199a49dfb8a4c1
    megabytes: 630
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/DTD_concepts_gpt-4o_final.json
    sha256: 460259aa68e08e196a47d7fc903a3d3c4a005a3f86cc2cb1359bbea3194d864e
  class_list:
    path: data/classes_name/DTD_classes.txt
    sha256: 681d23b9cd3c2edec8ff7ea1fd6f5dd92f3b8d1dfb5a43fd0faee72a116c1130
  splits:
    train:
      path: dataset/DTD/splits/class2images_train.p
      sha256: 85f495531ad3ac39c2e4f47c19fc41d856c032556cb32eca5a019cb9a8c58297
    val:
      path: dataset/DTD/splits/class2images_val.p
      sha256: 30820eb8420287f05f28cdc2eca73555085c283a289782a556417d77226a079d
    test:
      path: dataset/DTD/splits/class2images_test.p
      sha256: 4b5d165de2d50370b89ad910bcad4f28ef0c843103e7026318915a744c6ea792
