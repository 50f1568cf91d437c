title: Food-101
credit: Bossard, Guillaumin and Van Gool, 2014
classes: 101
sizes: {train: 50500, val: 20200, test: 30300}
images:
  layout: files
  get: http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz
  archives: 'food-101\.tar\.gz'
  mark: '[a-z_]+/[1-9]\d{5,6}\.jpg'
  download:
    url: http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz
    checksum: md5:85eeb15f3717b99a5da872d97d918f87
    megabytes: 5000
published:
  repository: 7494zdl/PS-CBM
  commit: 749c6e3b044606c18d60ce07e3b32171f25ef563
  bank:
    path: data/generate_concept/concept/Food101_concepts_gpt-4o_final.json
    sha256: fdf76f67d91382bd80b8f51d728c642a5f0b2365eaf7cf703c5a91261fa4c678
  class_list:
    path: data/classes_name/Food101_classes.txt
    sha256: 9c0eeb5a368baacb40650cccd4b8cbc4a735bfad22fddc8ba521a99d8892f690
  splits:
    train:
      path: dataset/Food101/splits/class2images_train.p
      sha256: 05ea7836215803644af556a406acf2dcfe91623cb95866de41c9ed8b11ece99f
    val:
      path: dataset/Food101/splits/class2images_val.p
      sha256: c9165c57ffef3dfe600ba0f65a946bddeaa644e2405d362be39af775af124b3b
    test:
      path: dataset/Food101/splits/class2images_test.p
      sha256: f949a1c27c584e3f3f0f77959d5372c6b3b732ad907e07280311888ce46cf7a7
